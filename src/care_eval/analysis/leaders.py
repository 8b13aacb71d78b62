"""The strategies that lead in a metric: the best, and those that no test tells from it."""

from collections.abc import Iterator, Sequence

import pandas as pd

from care_eval.analysis.budgets import MISSED, by_level
from care_eval.analysis.by_document import Spreads
from care_eval.analysis.groups import by_seed, higher_is_better, is_tuned, judged_metrics, setting_columns
from care_eval.analysis.paired import holm, paired
from care_eval.study.bounds import ALPHA


def leaders(table: pd.DataFrame, cells: pd.DataFrame, spreads: Spreads | None) -> pd.DataFrame:
    """For a table of means, a column of booleans for each metric. Rows compete at one compute and temperature."""
    amount = next((name for name in ("level", "budget", "steps") if name in table), None)
    if amount is None or "strategy" not in table or "seed" in table or table.empty:
        return pd.DataFrame(index=table.index)
    metrics = [name for name in judged_metrics(cells) if name in table and higher_is_better(name) is not None]
    if not metrics:
        return pd.DataFrame(index=table.index)
    levels, marks = by_level(cells), pd.DataFrame(False, table.index, metrics)
    levels = levels[levels["status"] != MISSED] if "status" in levels else levels
    keys = [
        name for name in (*setting_columns(table), *["unmask_temp"] * (not is_tuned(cells)), amount) if name in table
    ]
    contests = dict(
        list(levels.drop_duplicates([*keys, "strategy", "seed"]).astype({amount: table[amount].dtype}).groupby(keys))
    )
    for key, rows in table.groupby(keys):
        sides = by_seed(contests[key]) if key in contests else {}
        for metric in metrics:
            own = (
                rows[rows["strategy"].isin(sides)]
                .dropna(subset=metric)
                .sort_values(metric, ascending=not higher_is_better(metric))
            )
            if len(own) > 1:
                marks.loc[own.index, metric] = list(_untold([sides[name] for name in own["strategy"]], metric, spreads))
    return marks


def _untold(ranked: Sequence[pd.DataFrame], metric: str, spreads: Spreads | None) -> Iterator[bool]:
    """Under Holm's correction. A pair that cannot be tested is not told apart."""
    yield True
    corrected = holm(
        pd.Series([paired(ranked[0], other, metric, spreads)[1]["p"] for other in ranked[1:]], dtype=float)
    )
    yield from (not p <= ALPHA for p in corrected)
