"""The baseline against each strategy: at equal steps, and within each budget."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import (
    LIMIT_COLUMNS,
    MATCHED,
    MISSED,
    SATURATED,
    by_budget,
    by_steps,
    equal_nfe,
    forced_pace_note,
    found_dial,
    limit_of,
    mean_flops,
    spent,
    uncounted_work,
    unequal_nfe_note,
    unequal_work,
    unmet_budgets,
)
from care_eval.analysis.groups import (
    FACTORS,
    TUNED_AXIS,
    at_seeds,
    averaged_metrics,
    by_setting,
    contests,
    held_equal,
    human_row,
    is_tuned,
    items_of,
    join_notes,
    judged_metrics,
    temperatures_in,
)
from care_eval.analysis.means import mean_and_error
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.analysis.verdicts import JUDGED_COLUMNS, concluded, judged, two_se_rule, with_template_verdicts
from care_eval.study.declarations.metric import metric_named
from care_eval.study.limit import flops_text
from care_eval.study.strategies import BASELINE, BEST_OF, baseline_among, parse_strategy

_READ = (
    *FACTORS,
    "seed",
    "nfe",
    "flops",
    "plugin_flops",
    "plugin_share",
    "n",
    "task",
    "setup",
    "samples_file",
    "samples_hash",
    "trials",
)


def contrasts_table(cells: pd.DataFrame, errors: ErrorsByDocument, metrics: Sequence[str] = ()) -> pd.DataFrame:
    """`gap` is the baseline minus the strategy, at equal steps and unmask_temp. `verdict` is the strategy's.

    Holm's correction runs over all of one metric's contrasts. By default each setting has the metrics that it judges.
    """
    tables, settings = [], list(by_setting(by_steps(cells)))
    for metric in metrics or judged_metrics(cells):
        rows = [
            setting | row
            for setting, group in settings
            if metrics or metric in judged_metrics(group)
            for row in _contrasts(group, metric, errors)
        ]
        if rows:
            table = concluded(pd.DataFrame(rows), of_first=False)
            tables.append(table.assign(two_se=two_se_rule(table), notes=table.pop("notes")))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def _contrasts(cells: pd.DataFrame, metric: str, errors: ErrorsByDocument) -> Iterator[dict[str, Any]]:
    read = (*_READ, metric, f"{metric}_human", items_of(metric), TUNED_AXIS, *temperatures_in(cells))
    # Each operation of pandas takes time for each column, however few the rows.
    for sides in contests(cells[[column for column in cells if column in read]], "steps"):
        baseline = baseline_of(sides)
        for side in sides.values():
            if baseline is not None and side is not baseline:
                names = {"metric": metric, "baseline": baseline["strategy"].iloc[0]}
                names |= {column: side[column].iloc[0] for column in ("strategy", "steps", *temperatures_in(side))}
                yield names | _contrast(baseline, side, metric, errors)


def _contrast(baseline: pd.DataFrame, side: pd.DataFrame, metric: str, errors: ErrorsByDocument) -> dict[str, Any]:
    seeds, test = judged(baseline, side, metric, errors)
    baseline, side = at_seeds(baseline, seeds), at_seeds(side, seeds)
    row = {"baseline_mean": baseline[metric].mean(), "mean": side[metric].mean()}
    if f"{metric}_human" in baseline:
        row["human"] = baseline[f"{metric}_human"].mean()
    row |= test | {"notes": join_notes(test["notes"], metric_named(metric).caveat)}
    if "nfe" in side:
        row |= {"baseline_nfe": baseline["nfe"].mean(), "nfe": side["nfe"].mean()}
        if len(seeds):
            unequal = unequal_nfe_note(row["baseline_nfe"], row["nfe"])
            row["notes"] = join_notes(row["notes"], unequal, *unequal_work(baseline, side))
    return row


def compute_matched_table(cells: pd.DataFrame, errors: ErrorsByDocument, *, each_metric: bool = False) -> pd.DataFrame:
    """The gap is the baseline minus the strategy, in MAUVE or in a downstream task's score.

    With `each_metric` a strategy has a row for every metric that is judged, which also names its `baseline`.
    """
    rows: list[dict[str, Any]] = []
    for setting, group in by_setting(by_budget(cells)):
        metrics = averaged_metrics(group)
        for sides in contests(group, "budget"):
            baseline = baseline_of(sides)
            named = {"baseline": baseline["strategy"].iloc[0]} if each_metric and baseline is not None else {}
            for strategy, side in sides.items():
                row = {
                    **setting,
                    **side[[*temperatures_in(side), "budget"]].to_dict("records")[0],
                    "strategy": strategy,
                }
                row |= {"steps": side["steps"].mean(), "nfe": side["nfe"].mean(), "status": side["status"].iloc[0]}
                row |= found_dial(side)
                row |= {"flops": mean_flops(side), "seeds": len(side), **mean_and_error(side, metrics, errors), **named}
                for metric in judged_metrics(group) if each_metric else metrics[:1]:
                    rows.append(row | {"metric": metric} | gap_within_budget(baseline, side, metric, errors))
        rows += human_row(setting, group, metrics)
    table = with_verdicts(pd.DataFrame(rows)) if rows else pd.DataFrame()
    return _with_unmet_rows(table, unmet_budgets(cells), [*held_equal(cells), "budget"])


def _with_unmet_rows(table: pd.DataFrame, unmet: pd.DataFrame, order: list[str]) -> pd.DataFrame:
    """A strategy that cannot meet a budget follows those that did."""
    if unmet.empty:
        return table
    joined = pd.concat([table, unmet.drop(columns=["least", *LIMIT_COLUMNS])], ignore_index=True)
    return pd.concat([rows.sort_values(order, kind="stable") for _, rows in by_setting(joined)], ignore_index=True)


def baseline_of(sides: Mapping[str, pd.DataFrame]) -> pd.DataFrame | None:
    """Tuning may have given the baseline other settings than the default ones."""
    tuned = (side for name, side in sides.items() if is_tuned(side) and parse_strategy(name).name == BASELINE)
    return next(tuned, sides.get(baseline_among(sides) or ""))


def with_verdicts(table: pd.DataFrame) -> pd.DataFrame:
    """Each row has the baseline's gap in its `metric`, or has no gap and gets no verdict."""
    tested = [concluded(same, of_first=False) for _, same in table.dropna(subset="gap").groupby("metric")]
    untested = table[table["gap"].isna()].assign(p_holm=math.nan, verdict=None, more_samples=math.nan)
    table = pd.concat([*tested, untested.assign(away_from_human=False)]).sort_index()
    question = table.filter(["strategy", "unmask_temp", "level", "budget", "metric"])
    table = with_template_verdicts(table, "verdict", question)
    return table.assign(notes=table.pop("notes").fillna(""))


def gap_within_budget(
    baseline: pd.DataFrame | None, side: pd.DataFrame, metric: str, errors: ErrorsByDocument
) -> dict[str, Any]:
    """The `JUDGED_COLUMNS` and `notes` of two sides at one budget. One that missed the budget is not tested."""
    test, notes = dict.fromkeys(JUDGED_COLUMNS, math.nan), []
    if side["steps"].nunique() > 1:
        notes.append("steps differ between seeds, and their mean is shown")
    if baseline is None:
        notes.append(f"no gap: {BASELINE} lacks this budget")
    elif side is not baseline and side["strategy"].iloc[0] != BASELINE:
        if MISSED in (baseline["status"].iloc[0], side["status"].iloc[0]):
            measured = "FLOPs are" if limit_of(side).unit == "flops" else "NFE is"
            reasons = uncounted_work(baseline, side) or [f"the measured {measured} too far from the budget"]
            notes.append(f"no gap: {join_notes(*reasons)}")
        else:
            found = judged(baseline, side, metric, errors)[1]
            test = {name: found[name] for name in JUDGED_COLUMNS}
            notes += [*_caveats(baseline, side), found["notes"]]
    return test | {"notes": join_notes(*notes)}


def _caveats(baseline: pd.DataFrame, side: pd.DataFrame) -> Iterator[str]:
    """Why two sides at one budget may still not be on equal terms."""
    limit, costs = limit_of(side), (spent(baseline), spent(side))
    baseline_status, status = baseline["status"].iloc[0], side["status"].iloc[0]
    if baseline_status == SATURATED:
        yield f"{BASELINE} is saturated at {limit.spent_text(costs[0])}"
    is_short = not all(equal_nfe(cost, limit.amount) for cost in costs)
    if baseline_status == status == MATCHED and is_short and not equal_nfe(*costs):
        unequal = unequal_nfe_note(*costs)
        if limit.unit == "flops":
            unequal = f"unequal FLOPs: {' and '.join(map(flops_text, costs))}"
        yield f"{unequal}, since one more step would pass the budget"
    if parse_strategy(side["strategy"].iloc[0]).name == BEST_OF:
        yield f"{BEST_OF} samples colder than {BASELINE}"
    yield from unequal_work(baseline, side)
    yield forced_pace_note(side)
