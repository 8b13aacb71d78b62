"""A table or a figure. Its target, its reason when skipped, and its place in `list`, report and site follow."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal, NamedTuple, NoReturn

from care_eval.deferred import Deferred, Function

#: The table behind the input "errors_by_document". A study without a prefix task does without it.
BY_DOCUMENT = "by_document"
#: What a product's function can be given, besides a table by its name, and the table that each comes from.
INPUTS = {
    # The cells table's rows for prefix tasks.
    "text_cells": "cells",
    # A SettingView for each setting, and the same with the traces of its samples.
    "views": "cells",
    "traced_views": "cells",
    # The StorePaths, in which the column samples_file names each cell's samples.
    "store": "cells",
    # The study's ErrorsByDocument, and what measures them from the store.
    "errors_by_document": "cells",
    "stored_texts": "cells",
    # The product's own name, the StudyRecord, and the jobs and edges that the Snakefile found.
    "name": None,
    "study": None,
    # The measurements of the study's timing jobs.
    "timings": None,
    "rule_graph": None,
}
#: In `Shown.where` it stands for each setting's first value.
FIRST = object()


class Shown(NamedTuple):
    """What people see of a table. In a paper its keys name the `rows`, group the columns `across`, and open `sections`.

    A key in which all rows agree goes to the caption. Each model and task is a section, unless it is named elsewhere.
    Markdown and a terminal have a column for each key. Without any of these, all columns are shown.
    """

    rows: str = ""
    #: Each has its standard error or its interval. A name that ends in * stands for all that begin so.
    values: str = ""
    #: Where the table would be too wide, these become sections, from the first on.
    across: str = ""
    sections: str = ""
    #: Values that stand once, before the groups.
    beside: str = ""
    #: The further values for which only Markdown has room. Any that is empty is left out.
    more: str = ""
    #: Or all of the Markdown's columns, where their order matters. One marked ? is left out where it is empty.
    #: A key that is written as `seed=mauve,ppl` has those columns for each of its levels.
    listed: str = ""
    #: For each column that is a difference, what is subtracted from what.
    signs: Mapping[str, str] = MappingProxyType({})
    percent: bool = False
    #: The rows that a paper has, unless an author chooses others by these columns.
    where: Mapping[str, object] = MappingProxyType({})
    #: Whether a paper leaves out the step counts that only a budget led to.
    at_asked_steps: bool = False
    #: What a paper's reader must know besides the summary.
    legend: str = ""
    #: From the stored table to a paper's, where a column must be put in a reader's terms.
    prepare: Function | None = None

    @property
    def keys(self) -> list[str]:
        return f"{self.rows} {self.sections} {self.across}".split()


def _made_by_its_command(*inputs: object) -> NoReturn:
    raise TypeError("This product has no `make`.")


@dataclass(frozen=True)
class Product:
    #: A printout is a table that only a command shows.
    kind: Literal["table", "figure", "printout"]
    name: str
    summary: str
    #: One of study/requirements.py, which says what a grid lacks for it. By default any grid will do.
    obstacle: Function = lambda design: None
    #: What a reader must know besides the summary.
    legend: str = ""
    #: It takes the `inputs`, and gives a table's DataFrame or yields a figure's one matplotlib Figure.
    make: Function = _made_by_its_command
    inputs: tuple[str, ...] = ("cells",)
    #: The Parquet file always holds all columns.
    shown: Shown = Shown()  # noqa: RUF009 - a tuple cannot change
    #: The file with a figure's numbers, and what writes it from a path, a partial study's warning and the `inputs`.
    data_file: str = ""
    write_data: Function | None = None
    #: It takes the cells, and gives its subtables of the summary and the cells that the summary has yet to show.
    summarize: Function | None = None
    #: Whether its rows are strategies' means, of which the best are set in bold.
    marks_best: bool = False

    @property
    def caption(self) -> str:
        return f"{self.summary[0].upper()}{self.summary[1:]}. {self.legend}".strip()

    @property
    def tables(self) -> list[str]:
        """The names of the tables that it is made from."""
        return list(dict.fromkeys(filter(None, (INPUTS.get(name, name) for name in self.inputs))))

    @property
    def is_concluded(self) -> bool:
        """Whether its rows set strategies against the baseline, and are given the study's conclusions."""
        return "conclusion?" in self.shown.listed.split()

    @property
    def tests_by_document(self) -> bool:
        """Whether it needs the errors by document: for its means, its tests, its conclusions or its bold."""
        reads_them = {"errors_by_document", "views", "traced_views"} & {*self.inputs}
        return bool(reads_them) or self.marks_best or self.is_concluded

    @property
    def reads_samples(self) -> bool:
        return bool({"traced_views", "store", "stored_texts", "timings"} & {*self.inputs})

    @property
    def modules(self) -> list[str]:
        """The modules whose import it has deferred."""
        functions = self.make, self.write_data, self.summarize
        return list(dict.fromkeys(each.module for each in functions if isinstance(each, Deferred)))
