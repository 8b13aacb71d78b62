"""A study's conclusions as the page finds them, and the budgets for which a run by steps counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import MATCHED, equal_nfe
from care_eval.site.entries import Entry
from care_eval.study.limit import Limit


@dataclass(frozen=True)
class ShownConclusion:
    """A row of `all_conclusions`."""

    #: The strategy's entry. One that cannot meet the budget has none.
    entry: str | None
    strategy: str
    unmask_temp: float
    level: str
    baseline: str | None
    #: Whether the baseline is the one at the same level, which the entry's verdicts there are against.
    same_level: bool
    equal_compute: bool
    word: str
    sentence: str
    free_at: str | None


def shown_conclusion(row: Mapping[Any, Any], entries: Sequence[Entry]) -> ShownConclusion:
    """The `entries` are those of the row's run."""
    at_level = (entry for entry in entries if row["level"] in map(str, entry.limits))
    ids = {(entry.strategy, entry.unmask_temp): entry.id for entry in at_level}
    return ShownConclusion(
        entry=ids.get((row["strategy"], row["unmask_temp"])),
        same_level=row["level"] == row["baseline_level"],
        word=row["conclusion"],
        strategy=row["strategy"],
        unmask_temp=row["unmask_temp"],
        level=row["level"],
        equal_compute=row["equal_compute"],
        sentence=row["sentence"],
        baseline=row["baseline"] if pd.notna(row.get("baseline")) else None,
        free_at=row["free_at"] if pd.notna(row.get("free_at")) else None,
    )


def count_for_budget(budget: Limit, entries: Sequence[Entry], conclusions: list[ShownConclusion]) -> None:
    """Where one run has a strategy only by steps, the entry that spends the budget stands at it too.

    It brings its conclusion at equal compute, and its verdicts if they are against that same baseline.
    """

    def place(entry: Entry) -> tuple[str, float | None]:
        return entry.line, None if entry.trials else entry.unmask_temp

    taken = {place(entry) for entry in entries if budget in entry.limits}
    meeting = [entry for entry in entries if _meets(entry, budget)]
    for entry in sorted(meeting, key=lambda entry: (abs(getattr(entry, budget.unit) - budget.amount), entry.steps)):
        if place(entry) in taken:
            continue
        taken.add(place(entry))
        steps = [str(limit) for limit in entry.limits if not limit.is_budget]
        fair = [each for each in conclusions if each.entry == entry.id and each.level in steps and each.equal_compute]
        conclusions += [replace(each, level=str(budget), same_level=True) for each in fair]
        tests = entry.contrasts if any(each.same_level for each in fair) else {}
        entry.meets.append((budget, {"budget": budget.amount, "status": MATCHED, "tests": tests}))


def _meets(entry: Entry, budget: Limit) -> bool:
    cost = getattr(entry, budget.unit)
    if cost is None or (budget.unit == "nfe" and entry.has_own_work):
        return False
    return equal_nfe(cost, budget.amount) and not all(limit.is_budget for limit in entry.limits)
