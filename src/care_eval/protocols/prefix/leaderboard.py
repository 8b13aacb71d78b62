"""Models side by side, with and without remasking."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import by_steps
from care_eval.analysis.by_document import Spreads
from care_eval.analysis.groups import SETTING, by_seed, by_setting, human_means, mean_and_error, text_cells
from care_eval.analysis.paired import paired
from care_eval.study.declarations.axis import OPTIONAL, optional_in
from care_eval.study.strategies import AUTOREGRESSIVE, BASELINE, HEADLINE, base_name

#: Models are ranked together only where all of these agree.
COMPARABLE = tuple(column for column in SETTING if column not in ("model", "setup"))
_PAPER_STEPS, _PAPER_TEMPERATURE = 256, 0.25
_METRICS = ("mauve", "ppl")


def leaderboard_table(cells: pd.DataFrame, spreads: Spreads | None = None) -> pd.DataFrame:
    """At the strategy, steps and unmask_temp that the most models have; of several, the nearest to the paper's."""
    rows, comparable = [], [column for column in COMPARABLE if column in cells]
    for key, group in text_cells(cells).groupby(comparable, sort=False, dropna=False):
        pairs = pd.DataFrame(_pairs(by_steps(group), spreads))
        if pairs.empty:
            continue
        chosen = max((same for _, same in pairs.groupby(["strategy", "steps", "unmask_temp"])), key=_merit)
        entries = chosen.sort_values("none_mauve", ascending=False).to_dict("records")
        entries = [entry | {"pass_at_1": _pass_at_1(cells, entry["model"])} for entry in entries]
        for setting, own in by_setting(group[~group["setup"].isin(chosen["setup"])]):
            entries += _outsider(setting["model"], own)
        human = {f"none_{name}": value for name, value in human_means(group, _METRICS).items()}
        entries.append({"model": "human", **human})
        rows += [dict(zip(comparable, key, strict=True)) | {"notes": ""} | entry for entry in entries]
    table = pd.DataFrame(rows).drop(columns="setup")
    return table.assign(notes=table.pop("notes"))


def _pairs(cells: pd.DataFrame, spreads: Spreads | None) -> Iterator[dict[str, Any]]:
    for (setup, model, steps, unmask_temp), level in cells.groupby(["setup", "model", "steps", "unmask_temp"]):
        sides = by_seed(level)
        baseline = sides.pop(BASELINE, None)
        for strategy, side in sides.items() if baseline is not None else ():
            row = {"setup": setup, "model": model, "strategy": strategy, "steps": steps, "unmask_temp": unmask_temp}
            row |= {f"none_{name}": value for name, value in mean_and_error(baseline, _METRICS).items()}
            row |= mean_and_error(side, _METRICS) | {"none_nfe": baseline["nfe"].mean(), "nfe": side["nfe"].mean()}
            test = paired(baseline, side, "mauve", spreads)[1]
            yield row | {"gap": test["gap"], "gap_se": test["se"], "unit": test["unit"]}


def _merit(same: pd.DataFrame) -> tuple[float, ...]:
    strategy, steps, unmask_temp = same[["strategy", "steps", "unmask_temp"]].iloc[0]
    return len(same), strategy == HEADLINE, -abs(steps - _PAPER_STEPS), -abs(unmask_temp - _PAPER_TEMPERATURE)


def _outsider(model: str, cells: pd.DataFrame) -> list[dict[str, Any]]:
    references = by_seed(cells[cells["strategy"].map(base_name) == AUTOREGRESSIVE])
    note = "the autoregressive reference, shown in the columns of none"
    return [
        {"model": model, "strategy": strategy, "none_nfe": side["nfe"].mean(), "notes": note}
        | {f"none_{name}": value for name, value in mean_and_error(side, _METRICS).items()}
        for strategy, side in references.items()
    ] or [{"model": model, "notes": "not run with both strategies at these steps and unmask_temp"}]


def _pass_at_1(cells: pd.DataFrame, model: str) -> float:
    """Of the baseline, at its lowest temperatures and most steps."""
    rows = cells[(cells["model"] == model) & (cells["task"] == "humaneval") & (cells["strategy"] == BASELINE)]
    for name in optional_in(cells):
        rows = rows[rows[name] == OPTIONAL[name]]
    for column, pick in (("token_temp", "min"), ("unmask_temp", "min"), ("steps", "max"), ("n", "max")):
        rows = rows[rows[column] == rows[column].agg(pick)]
    return float(rows["score"].mean()) if len(rows) and rows["setup"].nunique() == 1 else math.nan
