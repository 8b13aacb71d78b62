"""A remasking strategy's effect, split into that of its schedule and that of remasking itself."""

import math
from typing import Any

import pandas as pd

from care_eval.analysis.groups import by_seed, by_setting, judged_metrics
from care_eval.analysis.paired import paired
from care_eval.study.strategies import BASELINE, is_twin, shared_twin, twin_of


def twin_control_table(cells: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for setting, group in by_setting(cells):
        for metric in (metric for metric in judged_metrics(group) if metric not in ("self_bleu", "distinct_3")):
            for (unmask_temp, steps), level in group.groupby(["unmask_temp", "steps"]):
                sides = {shared_twin(name): side for name, side in by_seed(level).items()}
                for strategy in (name for name in sides if not is_twin(name) and {BASELINE, twin_of(name)} <= {*sides}):
                    names = {"metric": metric, "strategy": strategy, "steps": steps, "unmask_temp": unmask_temp}
                    three = sides[BASELINE], sides[twin_of(strategy)], sides[strategy]
                    rows.append({**setting, **names, **_split(*three, metric)})
    return pd.DataFrame(rows)


def _split(baseline: pd.DataFrame, twin: pd.DataFrame, own: pd.DataFrame, metric: str) -> dict[str, Any]:
    seeds = (baseline[metric] + twin[metric] + own[metric]).dropna().index
    baseline, twin, own = (side.loc[seeds] for side in (baseline, twin, own))
    row: dict[str, Any] = {"seeds": len(seeds), "twin_nfe": twin["nfe"].mean()}
    row |= {"none": baseline[metric].mean(), "twin": twin[metric].mean(), "mean": own[metric].mean()}
    for name, sides in {"total": (own, baseline), "schedule": (twin, baseline), "remasking": (own, twin)}.items():
        test = paired(*sides, metric)[1]
        row |= {name: test["gap"], f"{name}_ci": test["ci_high"] - test["gap"]}
    clear = abs(row["total"]) > row["total_ci"]
    return row | {"schedule_share": row["schedule"] / row["total"] if clear else math.nan}
