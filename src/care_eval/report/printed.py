"""A table as a paper prints it: what a reader needs, in a shape that fits, with its caption."""

import re
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import pandas as pd

from care_eval.analysis.budgets import by_level, by_steps, left_out_note, unmet_budgets
from care_eval.analysis.cells import partial_of
from care_eval.analysis.conclusions import in_a_list
from care_eval.analysis.groups import (
    SETTING_AXES,
    by_setting,
    is_temperature,
    is_text,
    is_tuned,
    setting_columns,
)
from care_eval.analysis.main_table import MEAN
from care_eval.planning.products import find_product
from care_eval.report.legends import shared_keys, signs_explained
from care_eval.report.look import (
    STRATEGY_COLUMNS,
    Names,
    capitalised,
    column_title,
    in_prose,
    letter,
    method_name,
    model_name,
    setting_text,
    settings_text,
)
from care_eval.report.pivot import MODEL, WHERE, Words
from care_eval.report.shapes import fitted, is_long, shape_of
from care_eval.report.tables import meant_columns, shown_of
from care_eval.report.tabular import as_tabular, paragraph
from care_eval.report.wording import printed_settings
from care_eval.study.declarations.product import FIRST, Product, Shown
from care_eval.study.declarations.strategy import NoiseLaw
from care_eval.study.exhibits import Exhibit
from care_eval.study.limit import UNMET
from care_eval.study.strategies import BASELINE

#: With more settings than this, those with under a third of the largest one's cells are left out.
_FEW_SETTINGS = 3


class PrintedTable(NamedTuple):
    latex: str
    #: As plain text.
    caption: str
    #: Whether it goes on over pages, and so cannot stand in a float.
    is_long: bool = False


def printed_table(
    product: Product,
    table: pd.DataFrame,
    cells: pd.DataFrame,
    exhibit: Exhibit | None = None,
    names: Names | None = None,
    order: Sequence[str] = (),
    warning: str = "",
) -> PrintedTable:
    """The table has only the rows that the `exhibit` chooses, and `order` their strategies as it lists them."""
    exhibit, names = exhibit or Exhibit(of=product.name), one_name_each(cells, names or {})
    printed = shown_of(product, table)
    table, left_out = _for_a_reader(table, cells, printed, exhibit)
    opening = f"{warning} {in_prose(capitalised(product.summary), names, [BASELINE])}.".strip()
    if table.empty or not meant_columns(table, " ".join(exhibit.columns or [printed.values])):
        return PrintedTable(as_tabular([], exhibit.inches, warning), " ".join([opening, *left_out]))
    table = printed.prepare(table) if printed.prepare else table
    names = _told_apart(table, printed, names, is_tuned(cells))
    table, setting = _with_settings(table, printed, names)
    shape = shape_of(table, printed, exhibit, is_tuned(cells))
    has_notes = "notes" in table and "notes" in (exhibit.columns or printed.values.split())
    notes = dict.fromkeys(filter(None, table["notes"].dropna())) if has_notes else {}
    letters = {note: letter(place) for place, note in enumerate(notes)}
    levels = by_level(cells).sort_values(["budgeted", "unit", "amount"])["level"].unique() if "level" in table else ()
    strategies = [*cells["strategy"].unique(), BASELINE]
    words = Words(names, [*order, BASELINE], list(levels), strategies, letters, printed.percent)
    # Texts and benchmarks have other metrics, and so headings of their own.
    kinds = table["task"].map(lambda task: task != MEAN and is_text(task)) if "task" in table else [0] * len(table)
    rows = [own.to_dict("records") for _, own in table.groupby(pd.Series(kinds, table.index), sort=False)]
    sheets, shapes = zip(*(fitted(own, shape, words, exhibit) for own in rows), strict=True)
    goes_on = is_long(sheets, exhibit)
    footnotes = [f"({mark}) {in_prose(note, names, strategies)}." for note, mark in letters.items()]
    values = [name for name in shape.values if any(name in own.values for own in shapes)]
    if cut := [column_title(name, names) for name in shape.values if name not in values]:
        left_out.append(f"There is no room for {in_a_list(cut)}.")
    signs = {name: sign.replace("a - b", "A - B") for name, sign in printed.signs.items() if name in values}
    sentences = [
        opening,
        printed.legend,
        *(f"{words.title(name)} is {sign.replace(' - ', ' minus ')}." for name, sign in signs.items()),
        *signs_explained(table, sheets, shapes, words),
        *shared_keys(table, printed, shape, words, is_tuned(cells)),
        in_prose(_unmet_note(table, cells), names, strategies),
        "Each method has its tuned settings." if is_tuned(cells) and "chosen" not in table else "",
        setting,
        *left_out,
    ]
    latex = as_tabular(sheets, exhibit.inches, warning, footnotes, goes_on)
    return PrintedTable(latex, " ".join(filter(None, sentences)), goes_on)


def printed_comparison(table: pd.DataFrame, cells: pd.DataFrame) -> str:
    """What `compare` found, for a file that stands alone: its sentences, its caption and then its table."""
    settings, pairs = zip(*by_setting(table.drop_duplicates("pair")), strict=True)
    paragraphs = [
        paragraph(" ".join([f"{title}:" if title else "", *printed_sentences(own, cells, {})]))
        for title, own in zip(printed_settings(settings)[0], pairs, strict=True)
    ]
    rows = table.drop(columns="conclusion")
    if "outcome" in table:
        rows = rows.assign(verdict=table["outcome"], notes=table["caveats"])
    printed = printed_table(find_product("printout", "compare"), rows, cells, warning=partial_of(table))
    needs, _, body = printed.latex.partition("\n")
    ratio = " Means are over the shared range of cost. A cost ratio is A's cost over B's at equal quality."
    return "\n".join([needs, *paragraphs, paragraph(printed.caption + (ratio if "cost_ratio" in table else "")), body])


def printed_sentences(conclusions: pd.DataFrame, cells: pd.DataFrame, names: Names) -> list[str]:
    """Each row's sentence, with a paper's names."""
    names, sides = one_name_each(cells, names), conclusions.filter(["strategy", "baseline", "a", "b"])
    printed = []
    for sentence, (_, own) in zip(conclusions["sentence"], sides.iterrows(), strict=True):
        # A law of noise has words such as "random" and "entropy", which are no strategies there.
        parts = re.split(f"({'|'.join(NoiseLaw)})", sentence)
        strategies = ([] if part in list(NoiseLaw) else [BASELINE, *own.dropna()] for part in parts)
        printed.append("".join(map(in_prose, parts, repeat(names), strategies)))
    return printed


def one_name_each(cells: pd.DataFrame, names: Names) -> Names:
    """A tuned method has other settings at each budget, and is shown without them."""
    if not is_tuned(cells):
        return names
    winners = {*cells["strategy"], *by_level(cells)["strategy"], *unmet_budgets(cells)["strategy"]}
    return {strategy: method_name(strategy, names) for strategy in winners} | {**names}


def _told_apart(table: pd.DataFrame, printed: Shown, names: Names, tuned: bool) -> Names:
    """Strategies that would stand in one place under one name, as a tuned one's dials do, keep their settings."""
    keys = {*setting_columns(table), *printed.keys} & {*table}
    keys = {name for name in keys if not (tuned and is_temperature(name, table))}
    merged = set[str]()
    for column in {*printed.keys} & keys & {*STRATEGY_COLUMNS}:
        places = [table[name] for name in keys - {column}]
        same = table[column].groupby([table[column].map(lambda text: names.get(text, text)), *places], dropna=False)
        merged |= {*table.loc[same.transform("nunique") > 1, column]}
    return {text: name for text, name in names.items() if text not in merged or not settings_text(text)}


def _unmet_note(table: pd.DataFrame, cells: pd.DataFrame) -> str:
    """The budgets that cannot be met in the table's settings, unless it has rows for those."""
    if UNMET in list(table.get("status", ())):
        return ""
    return left_out_note(cells[cells["setup"].isin(table["setup"])] if "setup" in table else cells)


def _for_a_reader(
    table: pd.DataFrame, cells: pd.DataFrame, printed: Shown, exhibit: Exhibit
) -> tuple[pd.DataFrame, list[str]]:
    """The rows that are printed unless an author chooses others, and what the caption says of the rest."""
    said = []
    for column, value in printed.where.items():
        if column in table and column not in exhibit.where:
            wanted = table.groupby(table.get("setup", pd.Series(0, table.index)))[column].transform("first")
            table = table[table[column] == (wanted if value is FIRST else value)]
            said += [] if value is FIRST else [f"Only the {column} ones are shown."]
    if "setup" not in table or table.empty:
        return table.copy(), said
    has_only_budgets = {"level", "budget"} <= {*table} and table.dropna(subset="level")["budget"].notna().all()
    if has_only_budgets and not (exhibit.where or exhibit.strategies) and cells["budgets"].str.len().eq(0).any():
        said.append("Runs at a given number of steps are left out.")
    if printed.at_asked_steps and "steps" not in exhibit.where:
        asked = by_steps(cells).groupby("setup")["steps"].agg(set).to_dict()
        pairs = zip(table["setup"], table["steps"], strict=True)
        is_asked = [pd.isna(steps) or steps in asked.get(setup, {steps}) for setup, steps in pairs]
        table = table[is_asked]
        said += [] if all(is_asked) else ["Step counts that only a budget led to are left out."]
    sizes = cells["setup"].value_counts().reindex(table["setup"].dropna().unique())
    small = sizes.index[sizes < sizes.max() / 3]
    if len(sizes) <= _FEW_SETTINGS or small.empty or "model" in printed.keys or {"model", "task"} & {*exhibit.where}:
        return table.copy(), said
    said.append(f"Left out: {len(small)} models or tasks with far fewer runs.")
    return table[~table["setup"].isin(small)].copy(), said


def _with_settings(table: pd.DataFrame, printed: Shown, names: Names) -> tuple[pd.DataFrame, str]:
    """Gives each row its `MODEL` and `WHERE`, and says in words what the settings have besides."""
    columns = [name for name in setting_columns(table) if name == "task" or name not in printed.rows.split()]
    models = [model_name(name, names) for name in table.get("model", [""] * len(table))]
    if not columns:
        return table.assign(**{MODEL: models, WHERE: ""}), ""
    is_mean = table.reindex(columns=["task"])["task"].eq(MEAN)
    groups = table[~is_mean].groupby(columns, sort=False, dropna=False)
    settings = [dict(zip(columns, key, strict=True)) for key, _ in groups]
    titles, shared = printed_settings(settings, names, with_model=False)
    where = groups.ngroup().map(titles.__getitem__).reindex(table.index).astype(object)
    axes = [name for name in SETTING_AXES if name in columns and table[name].nunique() > 1]
    for place, row in table[is_mean].iterrows():
        where[place] = ", ".join(["Mean", *(setting_text(name, row[name]) for name in axes)])
    return table.assign(**{MODEL: models, WHERE: where}), shared
