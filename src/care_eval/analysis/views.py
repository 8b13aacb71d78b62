"""Each setting's means over seeds, ready to be drawn or printed."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import busiest, by_budget, by_level, has_budgets, with_mean_steps
from care_eval.analysis.cells import pareto_front
from care_eval.analysis.groups import by_setting, distance_of, human_means, is_text, missed_corrections
from care_eval.analysis.means import seed_means
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.analysis.traces import Traces
from care_eval.analysis.unspent import unmet_budgets, unmet_notes, unspent_notes
from care_eval.notes import FLAGS, notes_of
from care_eval.planning.scoring import earlier_scorer
from care_eval.study.bounds import MAUVE_MIN_TEXTS, MAUVE_NOISY_BELOW, MIN_SEEDS
from care_eval.study.declarations import declared
from care_eval.study.declarations.metric import Metric, own_metrics

_METRICS = (*(metric.column for metric in declared(Metric)), "ppl_true", "bigram_tv_floor", "cut_off")
_PAPER_STEPS = 256


@dataclass(frozen=True)
class SettingView:
    setting: dict[str, Any]
    #: A row per strategy, unmask_temp and steps: means, `_se` columns and `on_front`.
    means: pd.DataFrame
    #: The setting's cells, from which the rest is worked out only if it is read.
    cells: pd.DataFrame
    errors: ErrorsByDocument
    #: Where the numbers rest on too little, or a budget was not spent or cannot be met.
    shortfalls: list[str]
    #: The setting's rows of the table that a figure is drawn from, if it is not the cells table.
    table: pd.DataFrame | None = None
    traces: Traces | None = None

    @cached_property
    def human(self) -> dict[str, float]:
        return human_means(self.cells, [*_METRICS, *own_metrics(self.cells)])

    @cached_property
    def flags(self) -> list[str]:
        cells = self.cells
        counts = Counter(code for cell in cells.to_dict("records") for code in {each.code for each in notes_of(cell)})
        flags = [f"{counts[code]} of {len(cells)} cells {advice}." for code, advice in FLAGS.items() if counts[code]]
        if missed := missed_corrections(cells):
            flags.append(f"These scores are by {earlier_scorer(missed)}. Score the samples again.")
        return flags

    @cached_property
    def levels(self) -> pd.DataFrame:
        """As `means`, with a `level` in place of the steps: a step count or, if more strategies share one, a budget.

        Steps that only one of several strategies has are left out.
        """
        return _levels(self.cells, self.errors)

    @property
    def is_text(self) -> bool:
        return is_text(self.setting["task"])

    @property
    def distance(self) -> str | None:
        """The column that says how far the samples lie from a known truth."""
        return next(iter(distance_of(self.means)), None)

    def at_one_level(self) -> pd.DataFrame:
        """The rows of `levels` where the most strategies have the most temperatures."""
        sizes = self.levels.groupby("level")["unmask_temp"].transform("nunique")
        return busiest(self.levels[sizes == sizes.max()], "level", _PAPER_STEPS)


def setting_views(cells: pd.DataFrame, errors: ErrorsByDocument) -> list[SettingView]:
    views = []
    for setting, group in by_setting(cells):
        means = _means(with_mean_steps(group), errors)
        means["on_front"] = pareto_front(means)
        views.append(SettingView(setting, means, group, errors, _shortfalls(group, means)))
    return views


def _means(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    return seed_means(cells, [metric for metric in (*_METRICS, *own_metrics(cells)) if metric in cells], errors)


def _levels(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    rows = by_level(cells)
    strategies = rows.groupby(["budgeted", "level"])["strategy"].nunique()
    rows = rows[rows["budgeted"] == strategies.groupby("budgeted").max().idxmax()].sort_values("amount", kind="stable")
    shared = rows.groupby("level")["strategy"].transform("nunique")
    rows = rows[shared >= min(2, shared.max())]
    means = _means(rows.assign(steps=rows["amount"]), errors).rename(columns={"steps": "amount"})
    return means.merge(rows[["amount", "budgeted", "level"]].drop_duplicates(), on="amount")


def _shortfalls(cells: pd.DataFrame, means: pd.DataFrame) -> list[str]:
    shortfalls = []
    scored = cells[cells["mauve"].notna()]
    if len(scored) < len(cells) and is_text(cells["task"].iloc[0]):
        lacking = len(cells) - len(scored)
        is_bare = any(each.code == "no_references" for each in notes_of(cells.iloc[0].to_dict()))
        needed = "references" if is_bare else f"{MAUVE_MIN_TEXTS} accepted texts"
        shortfalls.append(f"{lacking} of {len(cells)} cells have no MAUVE, which needs {needed}.")
    if len(scored) and (fewest := scored["n_accepted"].min()) < MAUVE_NOISY_BELOW:
        shortfalls.append(
            f"Too few samples: MAUVE rests on as few as {fewest} texts, and is noisy under {MAUVE_NOISY_BELOW}."
        )
    if (seeds := means["seeds"].min()) < MIN_SEEDS:
        shortfalls.append(f"Too few seeds: {seeds}, where the protocol asks for {MIN_SEEDS}.")
    unspent = unspent_notes(by_budget(cells)) if has_budgets(cells) else []
    budgets = [*unspent, *unmet_notes(unmet_budgets(cells), cells["setup"].iloc[0])]
    return shortfalls + [f"{each}." for each in budgets]
