"""Which cells may be compared, and in which metrics."""

from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from care_eval.planning.scoring import corrections_since
from care_eval.study.declarations.axis import AXES, optional_in
from care_eval.study.declarations.metric import Subject, added_metrics, metric_named, metrics_of, own_metrics
from care_eval.study.declarations.task import ScorerCorrection
from care_eval.study.strategies import parse_strategy, strategy_rank
from care_eval.study.tasks import TASKS

#: What is varied within a setting. Of the axes it has the one along which tables and figures run.
FACTORS = ("strategy", "unmask_temp", "steps")
#: The other axes. Each level of one is a setting of its own.
SETTING_AXES = tuple(axis.name for axis in AXES if axis.name not in FACTORS)
#: A table has this column where tuning chose token_temp, which is then each method's own and no part of the setting.
TUNED_AXIS = "tuned_axis"
#: Cells that differ in any of these are never pooled or compared.
SETTING = (
    "model",
    "task",
    "corpus",
    "template",
    "prefix_tokens",
    "generate_tokens",
    "n",
    *SETTING_AXES,
    TUNED_AXIS,
    "evaluator",
    "featurizer",
    "setup",
)
#: The column with a downstream cell's score for each item. All cells of a setting have the same items.
ITEMS = "item_scores"
# What pandas calls each statistic, by the suffix of its column.
_STATISTICS = {"": "mean", "_se": "sem"}


def higher_is_better(metric: str) -> bool | None:
    """A column such as `score_strict` goes the way of the score that it is named after."""
    is_score = metric.startswith(("mauve", "score", "acceptance")) and metric not in ("mauve_sd", "mauve_buckets")
    declared = metric_named(metric).higher
    return True if declared is None and is_score else declared


def smallest_gap(metric: str, scale: Any) -> Any:
    """The smallest gap that matters between values of about this size. It is NaN if the metric declares none."""
    declared = metric_named(metric)
    return declared.gap or (declared.relative_gap or np.nan) * scale


def is_text(task: str) -> bool:
    return task not in TASKS or not TASKS[task].asks


def is_tuned(cells: pd.DataFrame) -> bool:
    """Whether each method's settings, unmask_temp among them, are the best of its `trials`."""
    return "trials" in cells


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
    """The distances from a known truth that are judged. A table of an earlier release has only worse ones."""
    held = _distances(cells)
    return [column for column in held if metric_named(column).verdicts] or held[:1]


def _distances(cells: pd.DataFrame) -> list[str]:
    return [each.column for each in metrics_of("chain") if each.column in cells and cells[each.column].notna().any()]


def missed_corrections(cells: pd.DataFrame) -> tuple[ScorerCorrection, ...]:
    """What has been corrected in the scorer since these cells, which are of one setting, were scored."""
    first = cells.iloc[0]
    scorer, version = "markov" if pd.notna(first.get("ppl_true")) else first.get("task"), first.get("scorer_version")
    return corrections_since(scorer, 1 if pd.isna(version) else int(version))


def judged_metrics(cells: pd.DataFrame) -> list[str]:
    """The metrics that get a verdict, the main one first."""
    lacking = added_metrics(beyond=cells)

    def judged(subject: Subject) -> list[str]:
        return [metric.column for metric in metrics_of(subject) if metric.verdicts and metric.column not in lacking]

    are_texts = [is_text(task) for task in cells["task"].unique()] if "task" in cells else [True]
    of_texts = judged("texts") if any(are_texts) else []
    of_answers = [] if all(are_texts) else judged("answers")
    return [*of_texts, *distance_of(cells), *of_answers, *own_metrics(cells)]


def averaged_metrics(cells: pd.DataFrame) -> list[str]:
    """The judged metrics, and any other distance: those whose means a table gives."""
    return list(dict.fromkeys([*judged_metrics(cells), *_distances(cells)]))


def explained_metrics(cells: pd.DataFrame) -> list[str]:
    """The judged metrics that the ANOVA and the twin control split into causes."""
    return [metric for metric in judged_metrics(cells) if metric_named(metric).anova]


def setting_columns(cells: pd.DataFrame) -> list[str]:
    return [column for column in SETTING if column in cells and column not in temperatures_in(cells)]


def temperatures_in(table: Container[str]) -> list[str]:
    """The temperatures that can differ between the rows of one setting."""
    return ["unmask_temp", "token_temp"] if TUNED_AXIS in table else ["unmask_temp"]


def is_temperature(column: str, table: Container[str]) -> bool:
    """Whether it has one of the `temperatures_in` the table, for its row or for one side of it."""
    return column.endswith(tuple(temperatures_in(table)))


def by_setting(cells: pd.DataFrame, ignoring: Sequence[str] = ()) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    columns = [column for column in setting_columns(cells) if column not in ignoring]
    if not columns:
        yield {}, cells
        return
    for values, group in cells.groupby(columns, sort=False, dropna=False):
        yield dict(zip(columns, values, strict=True)), group


def across_templates(
    cells: pd.DataFrame, ignoring: Sequence[str] = ()
) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """As `by_setting`, but settings that differ in their template alone, and so have the same items, are one."""
    if "template" not in cells:
        yield from by_setting(cells, ignoring)
        return
    for setting, group in by_setting(cells, ("template", "setup", *ignoring)):
        settings = list(by_setting(group, ignoring))
        if 1 < group["template"].nunique() == len(settings):
            yield setting, group
        else:
            yield from settings


def anova_factors(cells: pd.DataFrame) -> list[str]:
    """An optional axis splits every other table into settings, but the ANOVA asks how much it explains."""
    return [*FACTORS, *varied_axes(cells)]


def varied_axes(cells: pd.DataFrame) -> list[str]:
    """The optional axes of which the cells have several levels."""
    return [name for name in optional_in(cells) if cells[name].nunique() > 1]


def strategies_of(rows: pd.DataFrame) -> pd.Series:
    """Each row's `StrategySpec`."""
    return rows["strategy"].map(parse_strategy)


def methods_of(rows: pd.DataFrame) -> pd.Series:
    """Each row's method, which is its strategy without the settings."""
    return strategies_of(rows).map(lambda strategy: strategy.method)


def ordered_strategies(cells: pd.DataFrame) -> list[str]:
    return sorted(cells["strategy"].unique(), key=strategy_rank)


def by_seed(cells: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Cells that differ only in strategy and seed: each strategy's, indexed by seed."""
    return {name: cells[cells["strategy"] == name].set_index("seed") for name in ordered_strategies(cells)}


def at_shared_seeds(sides: Sequence[pd.DataFrame], metric: str) -> list[pd.DataFrame]:
    """Each side, which is indexed by seed, at the seeds where all of them have a value."""
    shared = set.intersection(*(set(side.index[side[metric].notna().to_numpy()]) for side in sides))
    seeds = [seed for seed in sides[0].index if seed in shared]
    # They are nearly always all that a side has, and a copy of its many columns would take longer than a test.
    return [side if side.index.tolist() == seeds else side.loc[seeds] for side in sides]


def held_equal(cells: pd.DataFrame) -> list[str]:
    """The axes that one setting's strategies must share to be compared. Tuning gives each a level of its own."""
    return [] if is_tuned(cells) else ["unmask_temp"]


def in_reading_order(cells: pd.DataFrame) -> pd.DataFrame:
    """Settings as they first appear; within each, by unmask_temp, steps, strategy and seed."""
    rank = {strategy: place for place, strategy in enumerate(ordered_strategies(cells))}
    keys = [column for column in ("unmask_temp", "steps", "strategy", "seed") if column in cells]
    groups = [
        group.sort_values(keys, key=lambda column: column.map(rank) if column.name == "strategy" else column)
        for _, group in by_setting(cells)
    ]
    return pd.concat(groups, ignore_index=True)


def human_by_seed(cells: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """A row per seed with the human reference, of those metrics that have one."""
    columns = {metric_named(metric).human_column: metric for metric in metrics}
    return cells.groupby("seed")[[name for name in columns if name in cells]].mean().rename(columns=columns)


def human_means(cells: pd.DataFrame, metrics: Sequence[str]) -> dict[str, float]:
    """One setting's human reference: the mean of each metric and its `_se` over seeds."""
    by_seed = human_by_seed(cells, metrics)
    return {name + suffix: by_seed[name].agg(how) for name in by_seed for suffix, how in _STATISTICS.items()}


def human_row(setting: dict[str, Any], cells: pd.DataFrame, metrics: Sequence[str]) -> list[dict[str, Any]]:
    """The row of the human reference, or none for a downstream task."""
    return [] if "score" in metrics else [{**setting, "strategy": "human", **human_means(cells, metrics)}]


def join_notes(*notes: object) -> str:
    return "; ".join(dict.fromkeys(each for each in notes if isinstance(each, str) and each))
