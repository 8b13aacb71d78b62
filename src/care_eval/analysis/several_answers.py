"""A study's seeds give each item several answers. What do k of them achieve, and at what cost?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from care_eval.analysis.budgets import by_level, mean_flops
from care_eval.analysis.groups import ITEMS, by_setting, contests, temperatures_in
from care_eval.analysis.subsets import MOST_ANSWERS, pass_at_k, vote
from care_eval.study.tasks import TASKS

#: The cells table's hashes of a cell's prompts, of its texts, and of the result that each answer votes for.
PROMPTS, TEXTS, RESULTS = "prompts_hash", "texts_hash", "item_results"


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
        for sides in contests(group, "budgeted", "amount"):
            rows += [setting | row for side in sides.values() for row in _rows(side.head(MOST_ANSWERS))]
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
    names = seeds[[*temperatures_in(seeds), "level", "strategy"]].iloc[0].to_dict() | {"seeds": len(seeds)}
    nfe, flops = seeds["nfe"].mean(), mean_flops(seeds)
    by_k = pd.DataFrame({"k": np.arange(passed.shape[1]) + 1})
    by_k = by_k.assign(nfe=by_k["k"] * nfe, flops=by_k["k"] * flops)
    for name, values in (("pass_at_k", pd.DataFrame(passed)), ("vote", pd.DataFrame(voted if has_vote else []))):
        by_k = by_k.assign(**{name: values.mean(), f"{name}_se": values.sem()})
    return (names | row | {"notes": notes} for row in by_k.to_dict("records"))


def _caveats(seeds: pd.DataFrame) -> Iterator[str]:
    if copies := seeds[TEXTS].duplicated(keep=False).sum():
        yield f"{copies} of {len(seeds)} seeds gave identical texts, and are no independent answers: raise token_temp"
    task = TASKS[seeds["task"].iloc[0]]
    if not (task.runs_code or task.extract):
        yield "this task names no result within an answer, so only equal answers vote together"
