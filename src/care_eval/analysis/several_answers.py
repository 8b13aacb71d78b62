"""A study's seeds give each item several answers. What do k of them achieve, and at what cost?

Each result is the exact mean over all subsets, for each k from 1 on. Subsets are counted with polynomials: the
coefficient of x^k is the number of ways to draw k answers.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from care_eval.analysis.arms import Arm, contests
from care_eval.analysis.budgets import by_level
from care_eval.analysis.groups import ITEMS, by_setting, temperatures_in
from care_eval.study.tasks import TASKS

#: The cells table's hashes of a cell's prompts, of its texts, and of the result that each answer votes for.
PROMPTS, TEXTS, RESULTS = "prompts_hash", "texts_hash", "item_results"
#: The subsets of more answers are too many for a float.
MOST_ANSWERS = 1024


def why_not_pooled(seeds: pd.DataFrame) -> str:
    """Why these cells, which differ only in their seed, give no pass@k and no vote. It is empty if they do."""
    if PROMPTS not in seeds or seeds[PROMPTS].isna().any():
        return "the cells table lacks the answers of other seeds"
    if seeds[PROMPTS].nunique() > 1:
        return "the seeds were given different prompts"
    if not np.isin(seeds[ITEMS].tolist(), (0, 1)).all():
        return "its answers are not marked right or wrong"
    return ""


def votes_by_item(seeds: pd.DataFrame) -> np.ndarray:
    """A row for each item, and a column for each k from 1 on."""
    seeds = seeds.head(MOST_ANSWERS)
    results, marks = (zip(*seeds[column], strict=True) for column in (RESULTS, ITEMS))
    return np.array([vote(*item) for item in zip(results, marks, strict=True)])


def pass_at_k_table(cells: pd.DataFrame) -> pd.DataFrame:
    """A row for each strategy, level and k. Its cost is that of k answers, and its errors are over items."""
    rows = []
    for setting, group in by_setting(by_level(cells[[TASKS[task].results is not None for task in cells["task"]]])):
        rows += [setting | row for arm, _ in contests(group) for row in _rows(arm.rows.head(MOST_ANSWERS))]
    return pd.DataFrame(rows)


def _rows(seeds: pd.DataFrame) -> Iterator[dict[str, Any]]:
    marks, has_vote = np.transpose(seeds[ITEMS].tolist()), not TASKS[seeds["task"].iloc[0]].runs_code
    passed = voted = marks.mean(axis=1, keepdims=True)
    if len(seeds) == 1:
        notes = ""
    elif reason := why_not_pooled(seeds):
        notes = f"only k = 1: {reason}"
    else:
        passed, notes = np.array([pass_at_k(item) for item in marks]), "; ".join(_caveats(seeds))
        voted = votes_by_item(seeds) if has_vote else passed
    arm, k = Arm(seeds), np.arange(passed.shape[1]) + 1
    names = {name: arm[name] for name in (*temperatures_in(seeds), "level", "strategy")} | {"seeds": len(seeds)}
    by_k = pd.DataFrame({"k": k, "nfe": k * arm.nfe, "flops": k * arm.flops})
    for name, values in (("pass_at_k", pd.DataFrame(passed)), ("vote", pd.DataFrame(voted if has_vote else []))):
        by_k = by_k.assign(**{name: values.mean(), f"{name}_se": values.sem()})
    return (names | row | {"notes": notes} for row in by_k.to_dict("records"))


def _caveats(seeds: pd.DataFrame) -> Iterator[str]:
    if copies := seeds[TEXTS].duplicated(keep=False).sum():
        yield f"{copies} of {len(seeds)} seeds gave identical texts, and are no independent answers: raise token_temp"
    task = TASKS[seeds["task"].iloc[0]]
    if not (task.runs_code or task.extract):
        yield "this task names no result within an answer, so only equal answers vote together"


def pass_at_k(marks: Sequence[float]) -> np.ndarray:
    """The chance that one of the k is right (Chen et al. 2021)."""
    return np.asarray(1 - _subsets(len(marks) - int(sum(marks)), len(marks))[1:] / _subsets(len(marks))[1:])


def vote(results: Sequence[Hashable], marks: Sequence[float]) -> np.ndarray:
    """The mean mark of an answer with the commonest result. Ties are split, and the result None casts no vote."""
    groups = defaultdict(list)
    for result, mark in zip(results, marks, strict=True):
        groups[result].append(mark)
    blank, total = groups.pop(None, []), np.zeros(len(marks) + 1)
    if any(blank):
        total += np.mean(blank) * _subsets(len(blank), len(marks))
    for result, own in groups.items():
        if any(own):
            rivals = sorted(len(other) for name, other in groups.items() if name != result)
            total += np.mean(own) * _wins(len(own), rivals, len(marks))
    return np.asarray(total[1:] / _subsets(len(marks))[1:])


def _wins(size: int, rivals: Sequence[int], answers: int) -> np.ndarray:
    """In how many subsets a result wins that `size` of the `answers` have. `rivals` are the other results' sizes."""
    wins = np.zeros(answers + 1)
    for votes in range(1, size + 1):
        strong = tuple(rival for rival in rivals if rival >= votes)
        harmless = _subsets(answers - size - sum(strong))
        others = np.convolve(_held_off(votes, strong), harmless)
        wins[votes : votes + len(others)] += _subsets(size)[votes] * others
    return wins


@lru_cache(maxsize=2**14)
def _held_off(votes: int, rivals: tuple[int, ...]) -> np.ndarray:
    """The ways to draw from the rivals so that none has more than `votes`. One with t ties counts 1 / (1 + t)."""
    length = sum(rivals) + 1
    by_ties = np.zeros((len(rivals) + 1, length))
    by_ties[0, 0] = 1
    for rival in rivals:
        before, by_ties = by_ties, np.zeros_like(by_ties)
        for drawn in range(votes):
            by_ties[:, drawn:] += _subsets(rival)[drawn] * before[:, : length - drawn]
        by_ties[1:, votes:] += _subsets(rival)[votes] * before[:-1, : length - votes]
    return np.asarray(1 / np.arange(1, len(rivals) + 2) @ by_ties)


@cache
def _subsets(answers: int, up_to: int | None = None) -> np.ndarray:
    """How many there are of each size from 0 on."""
    return np.array([math.comb(answers, k) for k in range((up_to or answers) + 1)], dtype=float)
