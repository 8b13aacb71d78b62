"""A number about a cell. Cells, verdicts, the ANOVA, tables, submissions and the site all follow from these."""

import json
import math
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from care_eval.deferred import Function
from care_eval.study.declarations import declared

Subject = Literal["texts", "chain", "answers", "passes", "columns", "plugin"]

SHARE, POSITIVE = (0, 1), (0, math.inf)

# What stores have held from the start, or through a scorer's correction. Never add to it.
_ALWAYS_STORED = ("ppl", "self_bleu", "distinct_3", "entropy", "bigram_sq", "bigram_tv")


@dataclass(frozen=True)
class Metric:
    column: str
    label: str
    #: Gives a float, or None for no value. Of texts it takes the accepted `Texts`; of the chain, the chain and the
    #: ids of the prefixes and of the samples. Without it, the task's scorer fills the column.
    compute: Function | None = None
    #: A prefix task's texts, their distance from `markov`'s chain, marked answers, any cell's passes, the other
    #: columns of the cells table, or whatever a plug-in measures.
    of: Subject = "texts"
    #: Whether more is better. With None, a verdict says higher or lower.
    higher: bool | None = None
    decimals: int = 3
    #: The smallest gap that matters. See also `relative_gap`.
    gap: float | None = None
    #: Whether strategies are tested on it, and it is in the tables of means, in submissions and on the site.
    verdicts: bool = True
    #: Whether the ANOVA and the twin control split it into causes, wherever it gets verdicts.
    anova: bool = False
    #: The column of its value for the human references, with {} for its own. Empty if there is none.
    human: str = "{}_human"
    #: What is said beside any test of it.
    caveat: str = ""
    #: What is lacking when it has no value, for a note.
    needs: str = "more text"
    #: It heads a column where the label is too long.
    short_label: str = ""
    #: The decimals of its means and gaps in a table that lists several metrics, if the usual ones do not suit.
    compared_decimals: int | None = None
    #: The smallest gap that matters as a share of the two sides' mean, for a metric without a natural scale.
    relative_gap: float | None = None
    #: Whether text can pass the human value in the better direction, and be the worse for it.
    human_is_goal: bool = False
    #: Whether it moves with the number of texts alone, so that a test must give both sides as many.
    moves_with_count: bool = False
    #: It takes what `compute` takes, and gives the value without each text in turn, quicker than a call for each.
    without_each: Function | None = None
    #: The values that it can have. An interval that the site shows is cut to them, and covers as often as before.
    within: tuple[float, float] = (-math.inf, math.inf)

    @property
    def human_column(self) -> str:
        return self.human.format(self.column)


#: The column in which a cell describes its plug-ins' metrics, so that no reader needs their files.
OWN_METRICS = "own_metrics"
#: Among the columns of a `Shown`, this stands for each metric of a plug-in.
EACH_OWN = "OWN"
_adopted: dict[str, Metric] = {}


def adopt_metrics(cells: Any) -> None:
    """Makes the metrics that a cells table describes known to `metric_named`. Call it before analysing the table."""
    for text in cells[OWN_METRICS].dropna().unique() if OWN_METRICS in cells else ():
        for name, (label, higher, gap) in json.loads(text).items():
            described: dict[str, Any] = {"higher": None if higher is None else bool(higher), "gap": gap and float(gap)}
            _adopted[name] = Metric(name, str(label or name), of="plugin", anova=True, **described)


def own_metrics(table: Any) -> list[str]:
    """The plug-ins' metrics that a table has values of."""
    return sorted(name for name in _adopted if name in table and table[name].notna().any())


def metric_named(column: str) -> Metric:
    """Any other column of numbers can be analysed too, and gets the defaults."""
    built_in = next((metric for metric in declared(Metric) if metric.column == column), None)
    return built_in or _adopted.get(column) or Metric(column, column)


def metrics_of(*subjects: Subject) -> list[Metric]:
    return [metric for subject in subjects for metric in declared(Metric) if metric.of == subject]


def main_metrics() -> list[str]:
    """The metrics that get verdicts, and every distance from the chain."""
    return [each.column for each in metrics_of("texts", "chain", "answers") if each.verdicts or each.of == "chain"]


def added_metrics(beyond: Container[str] = (), has_chain: bool = True) -> list[str]:
    """The metrics that a stored score can lack, since no key holds them. Those among `beyond` are left out."""
    computed = (each.column for each in declared(Metric) if each.compute and (has_chain or each.of != "chain"))
    return [column for column in computed if column not in _ALWAYS_STORED and column not in beyond]


def columns_of(names: Iterable[str]) -> list[str]:
    """Those metrics' own columns, and their human references'."""
    return [column for name in names for column in (name, metric_named(name).human_column) if column]
