"""One strategy against another: a verdict per metric, and what it would take to reach one."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from care_eval.analysis.cells import join_notes
from care_eval.analysis.groups import judged_metrics, missed_corrections
from care_eval.analysis.paired import holm, paired, two_se_rule, verdicts
from care_eval.analysis.pairing import Pair
from care_eval.analysis.power import cautious_deviation, units_needed
from care_eval.study.declarations.metric import metric_named
from care_eval.study.planning.scorer_corrections import earlier_scorer
from care_eval.study.protocol import ALPHA


def comparison_table(
    pairs: Sequence[Pair], metrics: Sequence[str] | None = None, gaps: Mapping[str, float] | None = None
) -> pd.DataFrame:
    """`gap` is A minus B, and the verdict is A's. Holm's correction runs over one metric's rows.

    `gaps` take the place of the smallest gaps that the metrics declare.
    """
    table = pd.DataFrame(_row(pair, metric) for pair in pairs for metric in metrics or judged_metrics(pair.a.rows))
    parts = []
    for metric, rows in table.groupby("metric", sort=False):
        rows = rows.assign(p_holm=holm(rows["p"]), two_se=two_se_rule(rows))
        rows["outcome"] = verdicts(rows["gap"], rows["p_holm"], metric)
        # In the worst case, Holm's correction asks this of a lone true effect.
        alpha = ALPHA / max(1, rows["p"].count())
        gap = metric_named(metric).gap if gaps is None else gaps.get(metric)
        advice = pd.DataFrame([_advice(row, gap, alpha) for _, row in rows.iterrows()], rows.index)
        parts.append(rows.join(advice))
    table = pd.concat(parts, ignore_index=True)
    outcomes = zip(table["outcome"], table.pop("caveats"), strict=True)
    table["verdict"] = [f"{outcome} ({caveats})" if caveats else outcome for outcome, caveats in outcomes]
    return table


def _row(pair: Pair, metric: str) -> dict[str, Any]:
    seeds, test = paired(pair.a.rows, pair.b.rows, metric)
    row = {**pair.setting, "metric": metric}
    for name, arm in (("a", pair.a), ("b", pair.b)):
        row |= {name: arm["strategy"], f"{name}_steps": arm.rows["steps"].mean(), f"{name}_nfe": arm.nfe}
        row |= {f"{name}_{column}": arm[column] for column in ("unmask_temp", "token_temp")}
        row[f"{name}_mean"] = arm.rows.loc[seeds, metric].mean()
    row["human"] = pair.a.rows.loc[seeds, f"{metric}_human"].mean() if f"{metric}_human" in pair.a.rows else math.nan
    row["budget"] = pair.a["amount"] if pair.shares_budget else math.nan
    missed = tuple(each for each in missed_corrections(pair.a.rows) if metric in each.columns)
    stale = f"by {earlier_scorer(missed)}" * bool(missed)
    return row | test | {"caveats": join_notes(*pair.caveats, metric_named(metric).caveat, stale)}


def _advice(row: pd.Series, gap: float | None, alpha: float) -> dict[str, float | None]:
    needed: list[int | None] = [None, None]
    if gap is not None and row["outcome"] == "inconclusive" and row["se"] > 0:
        deviation = row["se"] * math.sqrt(row["df"] + 1)
        needed = [units_needed(gap, each, alpha) for each in (cautious_deviation(deviation, row["df"]), deviation)]
    values = {"smallest_gap": gap, "needed": needed[0], "needed_if_variance_exact": needed[1]}
    return {name: math.nan if value is None else value for name, value in values.items()}
