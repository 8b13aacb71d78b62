"""The baseline against each strategy at equal steps."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import (
    MATCHED,
    MISSED,
    SATURATED,
    by_budget,
    by_steps,
    equal_nfe,
    hurried,
    mean_flops,
    spent,
    unequal_nfe_note,
    unequal_work,
    unmet_budgets,
)
from care_eval.analysis.groups import (
    FACTORS,
    averaged_metrics,
    by_seed,
    by_setting,
    human_row,
    is_tuned,
    items_of,
    join_notes,
    judged_metrics,
    mean_and_error,
)
from care_eval.analysis.paired import Spreads, two_se_rule
from care_eval.analysis.verdicts import JUDGED_COLUMNS, concluded, judged, with_template_verdicts
from care_eval.store.format1 import stored_budget
from care_eval.study.declarations.metric import metric_named
from care_eval.study.limit import flops_text
from care_eval.study.strategies import BASELINE, BEST_OF, baseline_among, parse_strategy

_READ = (*FACTORS, "seed", "nfe", "flops", "n", "task", "setup", "samples_file", "samples_hash", "trials")


def contrasts_table(
    cells: pd.DataFrame, metrics: Sequence[str] | None = None, spreads: Spreads | None = None
) -> pd.DataFrame:
    """`gap` is the baseline minus the strategy, at equal steps and unmask_temp. `verdict` is the strategy's."""
    rows = (_contrasts(cells, metric, metrics is None, spreads) for metric in metrics or judged_metrics(cells))
    tables = [_with_verdicts(table) for table in map(pd.DataFrame, rows) if len(table)]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def all_contrasts(cells: pd.DataFrame, spreads: Spreads) -> pd.DataFrame:
    return contrasts_table(cells, spreads=spreads)


def _contrasts(
    cells: pd.DataFrame, metric: str, where_it_applies: bool, spreads: Spreads | None
) -> Iterator[dict[str, Any]]:
    for setting, group in by_setting(by_steps(cells)):
        if where_it_applies and metric not in judged_metrics(group):
            continue
        # pandas takes a time for each column, however few the rows.
        read = (*_READ, metric, f"{metric}_human", items_of(metric))
        group = group[[column for column in group if column in read]]
        for _, level in group.groupby([*["unmask_temp"] * (not is_tuned(cells)), "steps"]):
            sides = by_seed(level)
            if (baseline := baseline_of(sides)) is None:
                continue
            for side in (side for side in sides.values() if side is not baseline):
                names = {"baseline": baseline["strategy"].iloc[0]}
                names |= {column: side[column].iloc[0] for column in ("strategy", "steps", "unmask_temp")}
                yield {**setting, "metric": metric, **names, **_contrast(baseline, side, metric, spreads)}


def _contrast(baseline: pd.DataFrame, side: pd.DataFrame, metric: str, spreads: Spreads | None) -> dict[str, Any]:
    seeds, test = judged(baseline, side, metric, spreads)
    baseline, side = baseline.loc[seeds], side.loc[seeds]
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


def _with_verdicts(table: pd.DataFrame) -> pd.DataFrame:
    """Holm's correction runs over all of one metric's contrasts in the table."""
    table = concluded(table, table["metric"].iloc[0], of_first=False)
    table["two_se"] = two_se_rule(table)
    table["notes"] = table.pop("notes")
    return table


def compute_matched_table(
    cells: pd.DataFrame, spreads: Spreads | None = None, *, each_metric: bool = False
) -> pd.DataFrame:
    """The gap is the baseline minus the strategy, in MAUVE or in a downstream task's score.

    With `each_metric` a strategy has a row for every metric that is judged, which also names its `baseline`.
    """
    rows: list[dict[str, Any]] = []
    for setting, group in by_setting(by_budget(cells)):
        metrics = averaged_metrics(group)
        for _, level in group.groupby([*["unmask_temp"] * (not is_tuned(cells)), "budget"]):
            baseline = baseline_of(sides := by_seed(level))
            named = {"baseline": baseline["strategy"].iloc[0]} if each_metric and baseline is not None else {}
            for strategy, side in sides.items():
                row = {**setting, **side[["unmask_temp", "budget"]].to_dict("records")[0], "strategy": strategy}
                row |= {"steps": side["steps"].mean(), "nfe": side["nfe"].mean(), "status": side["status"].iloc[0]}
                row |= {"flops": mean_flops(side), "seeds": len(side), **mean_and_error(side, metrics), **named}
                for metric in judged_metrics(group) if each_metric else metrics[:1]:
                    rows.append(row | {"metric": metric} | gap_within_budget(baseline, side, metric, spreads))
        rows += human_row(setting, group, metrics)
    table = with_verdicts(pd.DataFrame(rows)) if rows else pd.DataFrame()
    return _with_unmet_rows(table, unmet_budgets(cells), is_tuned(cells))


def _with_unmet_rows(table: pd.DataFrame, unmet: pd.DataFrame, tuned: bool) -> pd.DataFrame:
    """Each follows the strategies that met its budget."""
    if unmet.empty:
        return table
    joined = pd.concat([table, unmet.drop(columns="least")], ignore_index=True)
    order = ["budget"] if tuned else ["unmask_temp", "budget"]
    return pd.concat([rows.sort_values(order, kind="stable") for _, rows in by_setting(joined)], ignore_index=True)


def baseline_of(sides: Mapping[str, pd.DataFrame]) -> pd.DataFrame | None:
    """Tuning may have given it other settings than the default ones."""
    tuned = (side for name, side in sides.items() if is_tuned(side) and parse_strategy(name).name == BASELINE)
    return next(tuned, sides.get(baseline_among(sides) or ""))


def with_verdicts(table: pd.DataFrame) -> pd.DataFrame:
    """For rows with the baseline's gap in their `metric`, or with none."""
    tested = [concluded(same, metric, of_first=False) for metric, same in table.dropna(subset="gap").groupby("metric")]
    untested = table[table["gap"].isna()].assign(p_holm=math.nan, verdict=None, more_samples=math.nan)
    table = pd.concat([*tested, untested.assign(away_from_human=False)]).sort_index()
    question = table.filter(["strategy", "unmask_temp", "level", "budget", "metric"])
    table = with_template_verdicts(table, "verdict", question)
    return table.assign(notes=table.pop("notes").fillna(""))


def gap_within_budget(
    baseline: pd.DataFrame | None, side: pd.DataFrame, metric: str, spreads: Spreads | None = None
) -> dict[str, Any]:
    strategy, untested = side["strategy"].iloc[0], dict.fromkeys(JUDGED_COLUMNS, math.nan)
    varies = "steps differ between seeds, and their mean is shown" * (side["steps"].nunique() > 1)
    if baseline is None or side is baseline or strategy == BASELINE:
        return untested | {"notes": join_notes(varies, f"no gap: {BASELINE} lacks this budget" * (baseline is None))}
    baseline_status, status = baseline["status"].iloc[0], side["status"].iloc[0]
    budget, costs = side["budget"].iloc[0], (spent(baseline), spent(side))
    if MISSED in (baseline_status, status):
        measured = "FLOPs are" if stored_budget(budget).unit == "flops" else "NFE is"
        return untested | {"notes": join_notes(varies, f"no gap: the measured {measured} too far from the budget")}
    test = judged(baseline, side, metric, spreads)[1]
    short = f"{BASELINE} is saturated at {stored_budget(budget).spent_text(costs[0])}" * (baseline_status == SATURATED)
    unequal = unequal_nfe_note(*costs)
    if unequal and stored_budget(budget).unit == "flops":
        unequal = f"unequal FLOPs: {' and '.join(map(flops_text, costs))}"
    is_coarse = baseline_status == status == MATCHED and (_is_short(baseline) or _is_short(side))
    coarse = f"{unequal}, since one more step would pass the budget" if unequal and is_coarse else ""
    colder = f"{BEST_OF} samples colder than {BASELINE}" * (parse_strategy(strategy).name == BEST_OF)
    notes = join_notes(varies, short, coarse, colder, *unequal_work(baseline, side), hurried(side), test["notes"])
    return {name: test[name] for name in JUDGED_COLUMNS} | {"notes": notes}


def _is_short(side: pd.DataFrame) -> bool:
    return not equal_nfe(spent(side), side["budget"].iloc[0])
