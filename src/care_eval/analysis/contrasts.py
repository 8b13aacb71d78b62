"""The baseline against each strategy at equal steps."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import by_steps, unequal_nfe_note, unequal_work
from care_eval.analysis.by_document import Spreads
from care_eval.analysis.cells import join_notes
from care_eval.analysis.groups import FACTORS, by_seed, by_setting, is_tuned, items_of, judged_metrics
from care_eval.analysis.judging import concluded, judged
from care_eval.analysis.matched import baseline_of
from care_eval.analysis.paired import two_se_rule
from care_eval.study.declarations.metric import metric_named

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
