"""Which of a study's metrics each decoy fools."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from care_eval.analysis.groups import SETTING_AXES, by_setting, higher_is_better, human_by_seed, judged_metrics
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.verdicts import judged
from care_eval.protocols.prefix.decoys import DECOYS

if TYPE_CHECKING:
    from care_eval.stages.report.stored_texts import StoredTexts

_UNSCORED = "a seed's decoys could not be scored: its scoring job's log says why"


def decoys_table(cells: pd.DataFrame, stored: "StoredTexts") -> pd.DataFrame:
    rows: list[dict[str, Any]] = []
    for setting, group in by_setting(cells, ignoring=SETTING_AXES):
        metrics = judged_metrics(group)
        human = human_by_seed(group, metrics).astype(float)
        by_seed = [stored.decoys(setting["setup"], seed) for seed in human.index]
        scores = pd.DataFrame([row for each in by_seed for row in each], columns=["decoy", "seed", *metrics])
        for name in DECOYS:
            decoy = scores[scores["decoy"] == name].set_index("seed")[metrics].astype(float)
            row = {"decoy": name, **decoy.mean().to_dict(), **_outcome(decoy, human)}
            rows.append(setting | row | {"notes": "" if all(by_seed) else _UNSCORED})
        rows.append(setting | {"decoy": "human", **human.mean().to_dict(), "fools": "", "caught_by": "", "notes": ""})
    return pd.DataFrame(rows)


def _outcome(decoy: pd.DataFrame, human: pd.DataFrame) -> dict[str, str]:
    """Both sides are indexed by seed. A metric without a value on either is in neither list."""
    found: dict[str, list[str]] = {"fools": [], "caught_by": []}
    for metric in human:
        test, higher = judged(decoy, human, metric, BY_SEED)[1], higher_is_better(metric)
        if pd.isna(gap := test["gap"]):
            continue
        worse_by = abs(gap) if higher is None else -gap if higher else gap
        # A plug-in's metric need not say which gap matters, and then any does.
        found["caught_by" if worse_by > np.nan_to_num(test["smallest_gap"]) else "fools"].append(metric)
    return {column: ", ".join(metrics) or "-" for column, metrics in found.items()}
