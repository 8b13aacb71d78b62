"""Which cells may be compared, and their means over seeds."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from care_eval.study.declarations.task import Correction
from care_eval.study.scorer_corrections import corrections_since
from care_eval.study.strategies import strategy_rank
from care_eval.study.tasks import TASKS

#: Cells that differ in any of these are never pooled or compared.
SETTING = (
    "model",
    "task",
    "corpus",
    "prefix_tokens",
    "generate_tokens",
    "n",
    "token_temp",
    "evaluator",
    "featurizer",
    "setup",
)
FACTORS = ("strategy", "unmask_temp", "steps")
TEXT_METRICS = ("mauve", "ppl", "self_bleu", "distinct_3")
#: From `markov`'s chain. Only the first is unbiased.
DISTANCES = ("bigram_sq", "bigram_tv")
HIGHER_IS_BETTER = {"mauve": True, "ppl": False, "self_bleu": False, "distinct_3": True} | dict.fromkeys(
    DISTANCES, False
)
#: What must be said beside any test of a metric.
CAVEATS = {"bigram_tv": "bigram_tv is biased towards cold samplers: judge by bigram_sq"}
#: The column with a downstream cell's score for each item. All cells of a setting have the same items.
ITEMS = "item_scores"


def higher_is_better(metric: str) -> bool | None:
    is_score = metric.startswith(("mauve", "score", "acceptance")) and metric not in ("mauve_sd", "mauve_buckets")
    return HIGHER_IS_BETTER.get(metric, True if is_score else None)


def is_text(task: str) -> bool:
    return task not in TASKS or not TASKS[task].asks


def text_cells(cells: pd.DataFrame) -> pd.DataFrame:
    return cells[cells["task"].map(is_text)]


def items_of(metric: str) -> str:
    """The column with a downstream metric's value for each item."""
    return {"score": ITEMS, "tokens_per_step": "item_speeds"}.get(metric, f"item_{metric}")


def is_per_item(cells: pd.DataFrame, metric: str) -> bool:
    return items_of(metric) in cells and bool(cells[items_of(metric)].notna().all())


def item_means(per_seed: pd.Series) -> np.ndarray:
    """Each item's mean over the rows of an `items_of` column."""
    return np.asarray(np.mean(per_seed.tolist(), axis=0))


def distance_of(cells: pd.DataFrame) -> list[str]:
    """The distance from a known truth that is judged, if any. A table from before `bigram_sq` has only the other."""
    name = "bigram_sq" if "bigram_sq" in cells else "bigram_tv"
    return [name] if name in cells and cells[name].notna().any() else []


def missed_corrections(cells: pd.DataFrame) -> tuple[Correction, ...]:
    """Of one setting: what has been corrected since it was scored."""
    first = cells.iloc[0]
    scorer, version = "markov" if pd.notna(first.get("ppl_true")) else first.get("task"), first.get("scorer_version")
    return corrections_since(scorer, 1 if pd.isna(version) else int(version))


def judged_metrics(cells: pd.DataFrame) -> list[str]:
    """The metrics that get a verdict, the main one first."""
    kinds = {is_text(task) for task in cells["task"].unique()} if "task" in cells else {True}
    return [*TEXT_METRICS * (True in kinds), *distance_of(cells), *["score"] * (False in kinds)]


def averaged_metrics(cells: pd.DataFrame) -> list[str]:
    """The judged metrics, and any other distance: those whose means a table gives."""
    distances = (name for name in DISTANCES if name in cells and cells[name].notna().any())
    return list(dict.fromkeys([*judged_metrics(cells), *distances]))


def explained_metrics(cells: pd.DataFrame) -> list[str]:
    """The judged metrics that the ANOVA and the twin control split into causes: all but those of diversity."""
    return [metric for metric in judged_metrics(cells) if metric not in ("self_bleu", "distinct_3")]


def by_setting(cells: pd.DataFrame, ignoring: Sequence[str] = ()) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    columns = [column for column in SETTING if column in cells and column not in ignoring]
    if not columns:
        yield {}, cells
        return
    for values, group in cells.groupby(columns, sort=False, dropna=False):
        yield dict(zip(columns, values, strict=True)), group


def ordered_strategies(cells: pd.DataFrame) -> list[str]:
    return sorted(cells["strategy"].unique(), key=strategy_rank)


def by_seed(cells: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Cells that differ only in strategy and seed: each strategy's, indexed by seed."""
    return {name: cells[cells["strategy"] == name].set_index("seed") for name in ordered_strategies(cells)}


def in_reading_order(cells: pd.DataFrame) -> pd.DataFrame:
    """Settings as they first appear; within each, by unmask_temp, steps, strategy and seed."""
    rank = {strategy: place for place, strategy in enumerate(ordered_strategies(cells))}
    keys = [column for column in ("unmask_temp", "steps", "strategy", "seed") if column in cells]
    groups = [
        group.sort_values(keys, key=lambda column: column.map(rank) if column.name == "strategy" else column)
        for _, group in by_setting(cells)
    ]
    return pd.concat(groups, ignore_index=True)


def seed_means(cells: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """A row per setting and factor levels: the number of `seeds`, and each metric's mean and its `_se`."""
    groups = cells.groupby([c for c in (*SETTING, *FACTORS) if c in cells], sort=False, dropna=False)
    columns = {"seeds": groups.size()}
    for metric in metrics:
        values = groups[metric]
        columns |= {metric: values.mean(), f"{metric}_se": values.sem()}
    return pd.DataFrame(columns).reset_index()


def mean_and_error(cells: pd.DataFrame, metrics: Sequence[str]) -> dict[str, float]:
    """Over the given rows, which are seeds."""
    pairs = ((metric, cells[metric].mean(), cells[metric].sem()) for metric in metrics)
    return {name: value for metric, mean, se in pairs for name, value in ((metric, mean), (f"{metric}_se", se))}


def human_by_seed(cells: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """A row per seed with the human reference, of those metrics that have one."""
    columns = {"bigram_tv_floor" if metric == "bigram_tv" else f"{metric}_human": metric for metric in metrics}
    return cells.groupby("seed")[[name for name in columns if name in cells]].mean().rename(columns=columns)


def human_means(cells: pd.DataFrame, metrics: Sequence[str]) -> dict[str, float]:
    """One setting's human reference: the mean of each metric and its `_se` over seeds."""
    return mean_and_error(human_by_seed(cells, metrics), metrics)


def human_row(setting: dict[str, Any], cells: pd.DataFrame, metrics: Sequence[str]) -> list[dict[str, Any]]:
    """Empty for a downstream task."""
    return [] if "score" in metrics else [{**setting, "strategy": "human", **human_means(cells, metrics)}]
