"""A remasking strategy's effect, split into that of its schedule and that of remasking itself."""

import math
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import by_steps
from care_eval.analysis.by_document import Spreads
from care_eval.analysis.groups import by_seed, by_setting, explained_metrics
from care_eval.analysis.paired import paired
from care_eval.study.strategies import is_twin, shared_twin, twin_of, without_remasking


def twin_control_table(cells: pd.DataFrame, spreads: Spreads | None = None) -> pd.DataFrame:
    rows = []
    for setting, group in by_setting(by_steps(cells)):
        for metric in explained_metrics(group):
            for (unmask_temp, steps), level in group.groupby(["unmask_temp", "steps"]):
                sides = {shared_twin(name): side for name, side in by_seed(level).items()}
                for strategy in (name for name in sides if not is_twin(name)):
                    three = without_remasking(strategy), twin_of(strategy), strategy
                    if {*three} <= sides.keys():
                        names = {"metric": metric, "strategy": strategy, "baseline": three[0]}
                        names |= {"steps": steps, "unmask_temp": unmask_temp}
                        rows.append({**setting, **names, **_split([sides[name] for name in three], metric, spreads)})
    return pd.DataFrame(rows)


def _split(three: list[pd.DataFrame], metric: str, spreads: Spreads | None) -> dict[str, Any]:
    seeds = pd.concat([side[metric] for side in three], axis=1).dropna().index
    baseline, twin, own = (side.loc[seeds] for side in three)
    row: dict[str, Any] = {"seeds": len(seeds), "twin_nfe": twin["nfe"].mean()}
    row |= {"baseline_mean": baseline[metric].mean(), "twin": twin[metric].mean(), "mean": own[metric].mean()}
    units = []
    for name, sides in {"total": (own, baseline), "schedule": (twin, baseline), "remasking": (own, twin)}.items():
        test = paired(*sides, metric, spreads)[1]
        row |= {name: test["gap"], f"{name}_ci": max(test["ci_high"] - test["gap"], test["gap"] - test["ci_low"])}
        units.append(test["unit"])
    row["unit"] = ", ".join(dict.fromkeys(units))
    clear = abs(row["total"]) > row["total_ci"]
    return row | {"schedule_share": row["schedule"] / row["total"] if clear else math.nan}
