"""The baseline against each strategy: at equal steps, and within each budget."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from care_eval.analysis.arms import Arm, Pair, contests, forced_pace_note, uncounted_work
from care_eval.analysis.budgets import (
    LIMIT_COLUMNS,
    MATCHED,
    SATURATED,
    by_budget,
    by_steps,
    equal_nfe,
    unequal_nfe_note,
)
from care_eval.analysis.groups import (
    at_shared_seeds,
    averaged_metrics,
    by_setting,
    held_equal,
    human_row,
    join_notes,
    judged_metrics,
    temperatures_in,
)
from care_eval.analysis.means import mean_and_error
from care_eval.analysis.paired import GAP_COLUMNS, ErrorsByDocument, paired
from care_eval.analysis.unspent import unmet_budgets
from care_eval.analysis.verdicts import concluded, two_se_rule, with_template_verdicts
from care_eval.study.declarations.metric import metric_named
from care_eval.study.limit import flops_text
from care_eval.study.strategies import BASELINE, BEST_OF, parse_strategy

# What `concluded` reads, and a table that shows only the gap must therefore keep.
_KEPT = (*GAP_COLUMNS, "joint_gap", "df", "unit", "units", "samples", "smallest_gap", "size", "away_from_human")


def contrasts_table(cells: pd.DataFrame, errors: ErrorsByDocument, metrics: Sequence[str] = ()) -> pd.DataFrame:
    """`gap` is the baseline minus the strategy, at equal steps and unmask_temp. `verdict` is the strategy's.

    Holm's correction runs over all of one metric's contrasts. By default each setting has the metrics that it judges.
    """
    by_metric: dict[str, list[dict[str, Any]]] = {metric: [] for metric in metrics or judged_metrics(cells)}
    for setting, group in by_setting(by_steps(cells)):
        pairs = [Pair(setting, base, arm) for arm, base in contests(group, ["steps"]) if base and base is not arm]
        for metric in by_metric.keys() & (metrics or judged_metrics(group)):
            by_metric[metric] += [_contrast(pair, metric, errors) for pair in pairs]
    if not (tables := [concluded(pd.DataFrame(rows), of_first=False) for rows in by_metric.values() if rows]):
        return pd.DataFrame()
    return pd.concat(
        [each.assign(two_se=two_se_rule(each), notes=each.pop("notes")) for each in tables], ignore_index=True
    )


def _contrast(pair: Pair, metric: str, errors: ErrorsByDocument) -> dict[str, Any]:
    """The baseline is the pair's A."""
    test = paired(pair.a.rows, pair.b.rows, metric, errors)
    row = pair.setting | {"metric": metric, "baseline": pair.a.strategy}
    row |= {name: pair.b[name] for name in ("strategy", "steps", *temperatures_in(pair.b.rows))}
    row |= {"baseline_mean": test.pop("a_mean"), "mean": test.pop("b_mean")}
    baseline, side = at_shared_seeds((pair.a.rows, pair.b.rows), metric)
    if f"{metric}_human" in baseline:
        row["human"] = baseline[f"{metric}_human"].mean()
    notes = [test["notes"], metric_named(metric).caveat]
    if "nfe" in side:
        test |= {"baseline_nfe": baseline["nfe"].mean(), "nfe": side["nfe"].mean()}
        if len(side):
            is_whole = baseline is pair.a.rows and side is pair.b.rows
            notes += _caveats(pair if is_whole else Pair({}, Arm(baseline), Arm(side)))
    return row | test | {"notes": join_notes(*notes)}


def compute_matched_table(cells: pd.DataFrame, errors: ErrorsByDocument, *, each_metric: bool = False) -> pd.DataFrame:
    """The gap is the baseline minus the strategy, in MAUVE or in a downstream task's score.

    With `each_metric` a strategy has a row for every metric that is judged, which also names its `baseline`.
    """
    rows: list[dict[str, Any]] = []
    for setting, group in by_setting(by_budget(cells)):
        metrics = averaged_metrics(group)
        for arm, baseline in contests(group):
            row = setting | arm.described("budget") | mean_and_error(arm.rows, metrics, errors)
            if each_metric and baseline:
                row["baseline"] = baseline.strategy
            for metric in judged_metrics(group) if each_metric else metrics[:1]:
                rows.append(row | {"metric": metric} | gap_to_baseline(arm, baseline, metric, errors))
        rows += human_row(setting, group, metrics)
    table = with_verdicts(pd.DataFrame(rows)) if rows else pd.DataFrame()
    if (unmet := unmet_budgets(cells)).empty:
        return table
    # A strategy that cannot meet a budget follows those that did.
    table, order = pd.concat([table, unmet.drop(columns=["least", *LIMIT_COLUMNS])]), [*held_equal(cells), "budget"]
    return pd.concat([own.sort_values(order, kind="stable") for _, own in by_setting(table)], ignore_index=True)


def with_verdicts(table: pd.DataFrame) -> pd.DataFrame:
    """Each row has the baseline's gap in its `metric`, or has no gap and gets no verdict."""
    tested = [concluded(same, of_first=False) for _, same in table.dropna(subset="gap").groupby("metric")]
    untested = table[table["gap"].isna()].assign(p_holm=math.nan, verdict=None, more_samples=math.nan)
    table = pd.concat([*tested, untested.assign(away_from_human=False)]).sort_index()
    question = table.filter(["strategy", "unmask_temp", "level", "budget", "metric"])
    table = with_template_verdicts(table, "verdict", question)
    return table.assign(notes=table.pop("notes").fillna(""))


def gap_to_baseline(arm: Arm, baseline: Arm | None, metric: str, errors: ErrorsByDocument) -> dict[str, Any]:
    """The baseline minus the arm at their level, for `with_verdicts`. A side that missed its budget is not tested."""
    test, notes = dict.fromkeys(_KEPT, math.nan), []
    if arm.rows["steps"].nunique() > 1:
        notes.append("steps differ between seeds, and their mean is shown")
    if baseline is None and arm["budgeted"]:
        notes.append(f"no gap: {BASELINE} lacks this budget")
    if baseline and arm is not baseline and not (arm["budgeted"] and arm.strategy == BASELINE):
        pair = Pair({}, baseline, arm)
        if pair.asks_one_budget and not pair.shares_budget:
            measured = "FLOPs are" if arm["unit"] == "flops" else "NFE is"
            reasons = uncounted_work(baseline, arm) or [f"the measured {measured} too far from the budget"]
            notes.append(f"no gap: {join_notes(*reasons)}")
        else:
            found = paired(baseline.rows, arm.rows, metric, errors)
            test = {name: found[name] for name in _KEPT}
            notes += [*(_budget_caveats(pair) if pair.asks_one_budget else _caveats(pair)), found["notes"]]
    return test | {"notes": join_notes(*notes)}


def _caveats(pair: Pair) -> list[str]:
    """Why two sides at equal steps may not be on equal terms."""
    return [unequal_nfe_note(pair.a.nfe, pair.b.nfe), *pair.unequal_work]


def _budget_caveats(pair: Pair) -> Iterator[str]:
    """Why the baseline, which is A, and a strategy at one budget may still not be on equal terms."""
    baseline, arm = pair.a, pair.b
    costs = baseline.spent, arm.spent
    if baseline["status"] == SATURATED:
        yield f"{BASELINE} is saturated at {arm.limit.spent_text(baseline.spent)}"
    is_short = not all(equal_nfe(cost, arm["amount"]) for cost in costs)
    if baseline["status"] == arm["status"] == MATCHED and is_short and not equal_nfe(*costs):
        unequal = unequal_nfe_note(*costs)
        if arm["unit"] == "flops":
            unequal = f"unequal FLOPs: {' and '.join(map(flops_text, costs))}"
        yield f"{unequal}, since one more step would pass the budget"
    if parse_strategy(arm.strategy).name == BEST_OF:
        yield f"{BEST_OF} samples colder than {BASELINE}"
    yield from pair.unequal_work
    yield forced_pace_note(arm)
