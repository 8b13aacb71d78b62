"""A finished study: its tables, samples, verdicts and figures."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import pandas as pd
from pydantic import ValidationError

from care_eval.analysis.budgets import by_budget
from care_eval.analysis.cells import partial_of
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.selection import require_named
from care_eval.api.comparing import Matchup
from care_eval.api.stored_samples import StoredSamples
from care_eval.deferred import deferred_imports
from care_eval.errors import UserError, unknown_name
from care_eval.planning.options import Many, listed
from care_eval.planning.record import StudyRecord
from care_eval.stages.listings import strategy_plugins
from care_eval.stages.record import read_record, record_in, require_current
from care_eval.stages.report.stored_texts import curve_noise, errors_by_document
from care_eval.store.files import read_table
from care_eval.store.zips import unpack_zip
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.exhibits import Cost, Paper
from care_eval.study.fields import describe_mistake
from care_eval.study.fingerprints import sha256
from care_eval.study.layout import Layout

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Reading a table need not wait for matplotlib.
with deferred_imports():
    from care_eval.paper.parts import chosen_figure, write_chosen
    from care_eval.stages.report.draw import draw_page
    from care_eval.stages.report.inputs import StudyTables


class Choices(TypedDict, total=False):
    """The flags of `care-eval paper`."""

    strategy: Many[str] | None
    columns: Many[str] | None
    across: Many[str] | None
    cost: Cost | None
    #: By column, the value or the values to keep.
    where: Mapping[str, Any] | None
    width: Literal["page", "column"] | float | None
    names: Mapping[str, str] | None


def _chosen_paper(table: str | None, figure: str | None, into: str | None, choices: Choices) -> Paper:
    """The same as the config's section `paper` would give."""
    if unknown := choices.keys() - Choices.__annotations__.keys():
        raise unknown_name("choice", min(unknown), Choices.__annotations__)
    choice: dict[str, Any] = {key: value for key, value in choices.items() if value is not None}
    given: dict[str, Any] = {"names": choice.pop("names", {})}
    if bool(table) == bool(figure) and (choice or into or table):
        raise UserError("Give either --table or --figure, for the other flags to apply to.")
    if "strategy" in choice:
        choice["strategies"] = listed(choice.pop("strategy"))
    for kind, of in (("tables", table), ("figures", figure)):
        given[kind] = {into or of: {"of": of, **choice}} if of else {}
    try:
        return Paper.model_validate(given)
    except ValidationError as error:
        raise UserError(describe_mistake(error)) from None


def load(path: str | Path) -> "Results":
    """Open the folder of a run, results/STUDY of a clone, or an archive. Computes nothing."""
    path = Path(path).expanduser()
    if not path.is_file():
        return Results(Layout.around(path), path.resolve().name)
    unpacked = tempfile.TemporaryDirectory(prefix="care-eval-")
    unpack_zip(path, Path(unpacked.name), required=["archive.json"])
    return Results(Layout(Path(unpacked.name)), path.stem, unpacked)


class Results:
    """What `run` and `load` give."""

    def __init__(self, layout: Layout, name: str, keeping: object = None) -> None:
        """`keeping` is a temporary folder that must last as long."""
        self.layout, self.name, self._keeping = layout, name, keeping
        if not (path := layout.table(name, "cells")).is_file():
            raise UserError(f"There is no {path}. Give --outputs the folder of a `care-eval run`, or results/STUDY.")
        require_current(layout, name, path)
        #: A row for each cell, with all of its metrics.
        self.cells: pd.DataFrame = read_table(path)[0].to_pandas()
        self._checksum = sha256(path)
        # It is taken now, since the samples outlast a later run in the folder, and the record does not.
        self._stored = StoredSamples(layout.store, record_in(layout.stored_record(name)))
        if warning := partial_of(self.cells):
            print(warning, file=sys.stderr)

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.cells)} cells of {', '.join(self.cells['strategy'].unique())}>"

    @property
    def record(self) -> StudyRecord:
        """Its settings, and the names of its `tables` and `figures`."""
        self._require_unchanged()
        return read_record(self.layout.stored_record(self.name))

    @property
    def summary(self) -> str:
        self._require_unchanged()
        require_current(self.layout, self.name, self.layout.summary(self.name))
        return self.layout.summary(self.name).read_text(encoding="utf-8")

    def table(self, name: str) -> pd.DataFrame:
        self._require("table", name, self.record.tables)
        require_current(self.layout, self.name, self.layout.table(self.name, name))
        return read_table(self.layout.table(self.name, name))[0].to_pandas()

    def figure(self, name: str, **choices: Unpack[Choices]) -> "Figure":
        """Draws it anew: as in its PDF or, with choices, as `paper` would write it. Its label is its caption."""
        if not choices:
            self._require("figure", name, self.record.figures)
            return draw_page(StudyTables(self.layout, self.record), name)
        return chosen_figure(self.layout, self.record, _chosen_paper(None, name, "chosen", choices))

    def paper(
        self,
        *,
        table: str | None = None,
        figure: str | None = None,
        into: str | None = None,
        report: bool = False,
        **choices: Unpack[Choices],
    ) -> list[Path]:
        """Writes a table, a figure, or else the numbers, methods and references, and gives the files.

        The keywords are the flags of `care-eval paper`.
        """
        if self._keeping is not None:
            raise UserError(f"{self.name} is an archive, which is not written to. Unzip it, and give its folder.")
        return write_chosen(self.layout, self.record.name, _chosen_paper(table, figure, into, choices), report)

    def samples(self, **where: Any) -> pd.DataFrame:
        """A row for each sample, with its scores, of the cells whose columns have these values: `strategy="none"`.

        As for `compare`, a method's name stands for all of its settings, and `nfe` and `flops` name budgets.
        """
        cells = candidates = self._by_budget() if where.keys() & {"nfe", "flops"} else self.cells
        for column, values in where.items():
            if column not in cells:
                raise unknown_name("column", column, cells.columns, "Choose a column of `cells`.")
            if column == "strategy":
                cells = cells[cells.index.isin(self._of_strategies(list(map(str, listed(values))), candidates))]
                continue
            if lacking := [value for value in listed(values) if value not in set(candidates[column])]:
                raise unknown_name(column, str(lacking[0]), map(str, candidates[column].unique()))
            cells = cells[cells[column].isin(listed(values))]
        if cells.empty:
            raise UserError(f"No cell has all of {where}.")
        # A cell can serve several budgets.
        return self._stored.of(cells.drop_duplicates(["samples_file", "strategy"]))

    def compare(
        self,
        a: str,
        b: str,
        *further: str,
        unit: Literal["document", "seed"] = "document",
        metric: Many[str] | None = None,
        gap: Many[str | float] | None = None,
        allow_unequal_nfe: bool = False,
        allow_unequal_temp: bool = False,
        curve: bool = False,
        cost: Literal["nfe", "flops"] | None = None,
        examples: int | None = None,
        **only: Any,
    ) -> pd.DataFrame:
        """Whether `a` beats `b`, and any further baselines, at equal compute: by metric, under one correction.

        The keywords are the flags of `care-eval compare`. With `examples`, the rows are not the verdicts, but the texts
        on which the sides differ most: up to so many in each direction, for each pair that is compared.
        """
        if unit not in ("document", "seed"):
            raise unknown_name("unit", unit, ["document", "seed"])
        if cost not in (None, "nfe", "flops"):
            raise unknown_name("cost", cost, ["nfe", "flops"])
        if cost and not curve:
            raise UserError("--cost says what curves run against. Add --curve.")
        if curve and allow_unequal_nfe:
            raise UserError("Curves are compared at every cost that they share. Remove --allow_unequal_nfe.")
        if examples is not None and (type(examples) is not int or examples < 1):
            raise UserError(f"--examples takes a whole number above 0, not {examples!r}.")
        if curve and examples:
            raise UserError("Examples come from two cells at one cost, and a curve has many. Remove --curve.")
        if unit == "document" or curve:
            self._require_unchanged()
        metrics, gaps = ([] if given is None else list(map(str, listed(given))) for given in (metric, gap))
        selected = {column: listed(values) for column, values in only.items() if values is not None}
        names = a, b, *further
        matchup = Matchup(self.cells, names, metrics, selected, self._plugins, allow_unequal_nfe, allow_unequal_temp)
        if curve:
            return matchup.curves(curve_noise(self.layout, self.name, unit == "document"), cost, gaps)
        if examples:
            return matchup.examples(self._stored.of, examples)
        return matchup.verdicts(errors_by_document(self.layout, self.name) if unit == "document" else BY_SEED, gaps)

    def _plugins(self) -> dict[str, StrategyPlugin]:
        is_recorded = self.layout.stored_record(self.name).exists()
        return strategy_plugins(self.layout.store, self.record) if is_recorded else {}

    def _of_strategies(self, names: Sequence[str], cells: pd.DataFrame) -> pd.Series:
        """Gives their cells' places. One that serves a budget also goes by the name that asked for the budget."""
        rows = cells.assign(place=cells.index)
        if "budget" not in rows and len(budgets := by_budget(rows)):
            rows = pd.concat([rows, budgets], ignore_index=True)
        return pd.concat([rows.loc[require_named(name, rows, self._plugins), "place"] for name in names])

    def _by_budget(self) -> pd.DataFrame:
        if (cells := by_budget(self.cells)).empty:
            raise UserError(f"nfe names a budget, and {self.name} has none. Choose by steps.")
        return cells.assign(nfe=cells["budget"], flops=cells["budget"])

    def _require_unchanged(self) -> None:
        """A later run in the same folder replaces the tables and figures, which must not pass for this study's."""
        path = self.layout.table(self.name, "cells")
        if not path.is_file() or sha256(path) != self._checksum:
            raise UserError(
                f"{path} has changed since it was loaded. Load it again, or give each run its own `outputs`."
            )

    def _require(self, kind: str, name: str, built: tuple[str, ...]) -> None:
        for *product, lack in self.record.skipped:
            if product == [kind, name]:
                raise UserError(f"In this study, the {kind} {name} needs {lack}.")
        if name not in built:
            raise unknown_name(kind, name, built)
