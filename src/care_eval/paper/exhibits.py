"""A table or a figure as an author has chosen it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from pandas.api.types import is_bool, is_list_like

from care_eval.analysis.budgets import by_level
from care_eval.analysis.cells import partial_of
from care_eval.analysis.conclusions import in_a_list
from care_eval.analysis.curves import has_cost
from care_eval.analysis.groups import is_tuned, strategies_of
from care_eval.analysis.selection import Plugins, is_method, named_by
from care_eval.errors import UserError, unknown_name
from care_eval.planning.products import find_product
from care_eval.report.look import Look
from care_eval.report.names import STRATEGY_COLUMNS, Names, capitalised, title_in_prose
from care_eval.report.printed import PrintedTable, printed_table
from care_eval.report.products import CURVES
from care_eval.report.wording import whole_corpus
from care_eval.stages.listings import strategy_plugins
from care_eval.stages.report.draw import draw_page
from care_eval.stages.report.inputs import StudyTables
from care_eval.study.exhibits import TALLEST_INCHES, Exhibit, Paper
from care_eval.study.strategies import parse_strategy

_HUMAN = "human"
_TRIMMED_INCHES = 6
#: The figures that can show any metric against any cost, whether or not the study has built them.
_CURVES = ("curves", "metrics_vs_nfe", "quality_vs_flops")


@dataclass(frozen=True)
class Exhibits(StudyTables):
    """Cuts tables and figures from a study's, with the names of one `paper`."""

    paper: Paper = field(default_factory=Paper)

    @cached_property
    def plugins(self) -> Plugins:
        return cache(partial(strategy_plugins, self.layout.store, self.study))

    @cached_property
    def names(self) -> Names:
        return checked_names(self.paper.names, self.cells, self.plugins)

    def printed(self, exhibit: Exhibit) -> PrintedTable:
        _require_built("table", exhibit.of, self.study.tables)
        if exhibit.cost:
            raise UserError("A table has no cost to choose. That is for the figure curves.")
        product, whole = find_product("table", exhibit.of), self.table(exhibit.of)
        for column in (*(exhibit.columns or ()), *exhibit.where):
            if column in whole and whole[column].map(is_list_like).any():
                raise UserError(
                    f"The column {column} holds lists, which a printed table can neither show nor choose by."
                )
        _require_columns(exhibit.columns or (), whole)
        rows = self.with_leaders(product, chosen_rows(whole, exhibit, self.plugins, strict=True))
        order = [
            text for name in exhibit.strategies or () for text in rows["strategy"][named_by(name, rows, self.plugins)]
        ]
        return printed_table(product, rows, self.cells, exhibit, self.names, order, partial_of(self.cells))

    def page(self, exhibit: Exhibit, trims: bool = False) -> Figure:
        """One that fits no page is refused, unless it `trims`: its caption then says how many settings it lacks."""
        study, cells, columns = self.study, self.cells, exhibit.columns or ()
        if exhibit.across:
            raise UserError("A figure has no columns to group. `across` is for tables.")
        if exhibit.of not in _CURVES:
            _require_built("figure", exhibit.of, study.figures)
            if columns or exhibit.cost:
                raise UserError(f"The figure {exhibit.of} has its own metrics and axes. To choose them, use curves.")
        if exhibit.cost == "seconds" and "seconds" not in study.tables:
            raise UserError(f"The study {study.name} has no table seconds. Run it with --timing.")
        if exhibit.cost == "flops" and not has_cost(cells, "flops"):
            raise UserError(f"The cells of {study.name} have no count of FLOPs. Choose the cost nfe.")
        _require_columns(columns, cells.dropna(axis="columns", how="all").select_dtypes("number"))
        levels = chosen_rows(by_level(cells.assign(place=cells.index)), exhibit, self.plugins, strict=True)

        def choose(rows: pd.DataFrame) -> pd.DataFrame:
            if "samples_file" in rows and "seed" in rows:
                return rows[rows.index.isin(levels["place"])]
            return chosen_rows(rows, exhibit, self.plugins, strict=False)

        tallest = _TRIMMED_INCHES if trims else TALLEST_INCHES
        own = Look(exhibit.inches, self.names, columns, exhibit.cost, tallest=tallest, trims=trims)
        metrics = in_a_list([title_in_prose(name, self.names) for name in columns] or ["quality"])
        legend = f"{capitalised(metrics)} against cost. {CURVES}" if columns or exhibit.cost else ""
        return draw_page(self, exhibit.of, own, choose, legend)


def chosen_rows(table: pd.DataFrame, exhibit: Exhibit, plugins: Plugins, strict: bool) -> pd.DataFrame:
    """The human reference stays. Unless `strict`, a choice that the table has no column for is passed over."""
    wanted = exhibit.where | ({"strategy": exhibit.strategies} if exhibit.strategies else {})
    is_kept, is_human = pd.Series(True, table.index), table.get("strategy", pd.Series("", table.index)) == _HUMAN
    for column, values in wanted.items():
        if column not in table:
            if strict:
                raise unknown_name(f"column of {exhibit.of}", column, table.columns)
            continue
        is_chosen = pd.Series(False, table.index)
        for value in values:
            is_chosen |= (found := _having(table, column, value, plugins))
            if strict and not found.any():
                known = list(map(str, table[column].dropna().unique()))
                raise unknown_name(column, str(value), known, f"There are: {', '.join(known)}.")
        is_kept &= is_chosen | (is_human & (table[column].isna() | (column == "strategy")))
    if strict and wanted and is_human[is_kept].all():
        raise UserError(f"No row of {exhibit.of} has all of {wanted}.")
    return table[is_kept]


def _having(table: pd.DataFrame, column: str, written: Any, plugins: Plugins) -> pd.Series:
    if column in STRATEGY_COLUMNS:
        return named_by(str(written), table.assign(strategy=table[column].fillna("")), plugins)
    return table[column].isin([each for each in table[column].dropna().unique() if _same(each, written)])


def _same(known: Any, written: Any) -> bool:
    if isinstance(known, str):
        return known == str(written).strip()
    if is_bool(known):
        return str(written).lower() in (("true", "yes", "1") if known else ("false", "no", "0"))
    with suppress(ValueError, TypeError):
        return float(known) == float(written)
    return False


def checked_names(names: Names, cells: pd.DataFrame, plugins: Plugins) -> dict[str, str]:
    """The names under the spellings that the tables have. One for something that the study lacks is a slip."""
    levels = by_level(cells)
    known = {each.name for each in strategies_of(levels)} | {*cells.columns}
    known |= {*cells["model"], *cells["task"], *map(whole_corpus, cells.get("corpus", ()))}
    known |= {"gap", "verdict", _HUMAN}
    found: dict[str, str] = {}
    # A name for some settings goes before one for their method.
    for written in sorted(names, key=is_method, reverse=True):
        variants = levels.loc[named_by(written, levels, plugins), "strategy"].unique()
        if not len(variants) and written not in known:
            raise unknown_name("strategy, model, task or column to name", written, known | {*levels["strategy"]})
        if not len(variants):
            found[written] = names[written]
        elif is_method(written):
            found[parse_strategy(written).method] = names[written]
        # Settings are shown only where they tell a method's rows apart.
        if len(variants) == 1 or is_tuned(cells) or not is_method(written):
            found |= dict.fromkeys(variants, names[written])
    return found


def _require_columns(columns: Iterable[str], table: pd.DataFrame) -> None:
    for column in (column for column in columns if column not in table):
        raise unknown_name("column", column, table.columns)


def _require_built(kind: str, name: str, built: tuple[str, ...]) -> None:
    if name not in built:
        raise unknown_name(kind, name, built, f"The study has: {', '.join(built)}.")
