"""Decoys: texts that are plainly bad, made from a study's references. They show what each metric fails to see."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, cycle, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from care_eval.analysis.groups import SETTING_AXES, by_setting, higher_is_better, human_by_seed, judged_metrics
from care_eval.analysis.paired import BY_SEED, paired

if TYPE_CHECKING:
    from care_eval.stages.report.stored_texts import StoredTexts


COMMON_WORDS, CYCLE_WORDS = 32, 4
_UNSCORED = "a seed's decoys could not be scored: its scoring job's log says why"

#: The words of each text, or its token ids.
Rows = Sequence[Sequence[Any]]


def common_words(rows: Rows) -> list[list[Any]]:
    """Each word is drawn alone from the commonest ones, by their frequency."""
    common = Counter(chain(*rows)).most_common(COMMON_WORDS)
    words, rng = [word for word, count in common for _ in range(count)], np.random.default_rng(0)
    return [[words[place] for place in rng.integers(len(words), size=len(row))] for row in rows]


def _repeated(row: Sequence[Any], first: int) -> list[Any]:
    return list(islice(cycle(row[:first]), len(row)))


DECOYS: dict[str, Callable[[Rows], list[list[Any]]]] = {
    "common words": common_words,
    "copied half": lambda rows: [_repeated(row, (len(row) + 1) // 2) for row in rows],
    "cycle": lambda rows: [_repeated(row, CYCLE_WORDS) for row in rows],
}


def decoy_texts(name: str, references: Sequence[str]) -> list[str]:
    """Each has as many words as its reference, and joins the prompt as that does."""
    made = DECOYS[name]([reference.split() for reference in references])
    spaces = (reference[: len(reference) - len(reference.lstrip())] for reference in references)
    return [space + " ".join(words) for space, words in zip(spaces, made, strict=True)]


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
        test, higher = paired(decoy, human, metric, BY_SEED), higher_is_better(metric)
        if pd.isna(gap := test["gap"]):
            continue
        worse_by = abs(gap) if higher is None else -gap if higher else gap
        # A plug-in's metric need not say which gap matters, and then any does.
        found["caught_by" if worse_by > np.nan_to_num(test["smallest_gap"]) else "fools"].append(metric)
    return {column: ", ".join(metrics) or "-" for column, metrics in found.items()}
