"""One strategy against others: a verdict for each pair of cells and each metric."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import (
    mean_flops,
)
from care_eval.analysis.groups import (
    join_notes,
    judged_metrics,
    missed_corrections,
)
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.analysis.pairing import TEMPERATURES, Pair
from care_eval.analysis.verdicts import concluded, judged, two_se_rule, with_template_verdicts
from care_eval.planning.scoring import earlier_scorer
from care_eval.study.declarations.metric import metric_named


def comparison_table(
    pairs: Sequence[Pair],
    errors: ErrorsByDocument,
    metrics: Sequence[str] | None = None,
    gaps: Mapping[str, float | None] | None = None,
) -> pd.DataFrame:
    """`gap` is A minus B, and the verdict is A's. Holm's correction runs over one metric's rows.

    `gaps` take the place of the smallest gaps that the metrics declare.
    """
    rows = (_row(pair, metric, gaps, errors) for pair in pairs for metric in metrics or judged_metrics(pair.a.rows))
    by_metric = pd.DataFrame(rows).groupby("metric", sort=False)
    table = pd.concat([concluded(same, metric, of_first=True) for metric, same in by_metric], ignore_index=True)
    table = table.assign(two_se=two_se_rule(table), outcome=table.pop("verdict"))
    outcomes = zip(table["outcome"], table["caveats"], strict=True)
    table["verdict"] = [f"{outcome} ({caveats})" if caveats else outcome for outcome, caveats in outcomes]
    # Within a budget, the steps that it affords may differ between templates.
    steps = table[["a_steps", "b_steps"]].mask(table["budget"].notna(), 0, axis=0)
    question = table[["metric", "a", "b", "budget", "a_unmask_temp", "b_unmask_temp"]].join(steps)
    return with_template_verdicts(table, "outcome", question)


def _row(pair: Pair, metric: str, gaps: Mapping[str, float | None] | None, errors: ErrorsByDocument) -> dict[str, Any]:
    smallest = None if gaps is None else gaps.get(metric, math.nan)
    seeds, test = judged(pair.a.rows, pair.b.rows, metric, errors, smallest)
    row = {**pair.setting, "metric": metric}
    for name, arm in (("a", pair.a), ("b", pair.b)):
        row |= {name: arm["strategy"], f"{name}_steps": arm.rows["steps"].mean(), f"{name}_nfe": arm.nfe}
        row |= {f"{name}_{column}": arm[column] for column in (*TEMPERATURES, "trials") if column in arm.rows}
        row[f"{name}_flops"] = mean_flops(arm.rows)
        row[f"{name}_mean"] = arm.rows.loc[seeds, metric].mean()
    row["human"] = pair.a.rows.loc[seeds, f"{metric}_human"].mean() if f"{metric}_human" in pair.a.rows else math.nan
    row["budget"] = pair.a["amount"] if pair.shares_budget else math.nan
    missed = tuple(each for each in missed_corrections(pair.a.rows) if metric in each.columns)
    stale = f"by {earlier_scorer(missed)}" if missed else ""
    return row | test | {"caveats": join_notes(*pair.caveats, metric_named(metric).caveat, stale)}
