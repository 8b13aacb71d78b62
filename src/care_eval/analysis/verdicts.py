"""What tests mean under Holm's correction: their verdicts, and the samples that would settle an open question."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from care_eval.analysis.groups import across_templates, higher_is_better
from care_eval.analysis.paired import MATTERS, UNCLEAR, Test
from care_eval.study.bounds import ALPHA

# What a side is called that lies above the other, and below it, by whether higher is better.
_WORDS = {True: ("win", "loss"), False: ("loss", "win"), None: ("higher", "lower")}
POWER = 0.8
#: The standard deviation is taken at this one-sided upper confidence limit.
CONFIDENCE = 0.8
MOST_UNITS = 10**7


def holm(p_values: pd.Series) -> pd.Series:
    """Corrects the values that are there. statsmodels gives the same, but takes a second to import."""
    tested = p_values.reset_index(drop=True).dropna().astype(float).sort_values()
    corrected = (tested * np.arange(len(tested), 0, -1)).cummax().clip(upper=1)
    return pd.Series(corrected.reindex(range(len(p_values))).to_numpy(), p_values.index)


def concluded(rows: pd.DataFrame, of_first: bool) -> pd.DataFrame:
    """The `paired` rows under one correction, with the verdict of the first side or of the second in their `metric`."""
    rows = rows.assign(p_holm=holm(rows["p"]))
    lead = rows["gap"] if of_first else -rows["gap"]
    above, below = zip(*(_WORDS[higher_is_better(metric)] for metric in rows["metric"]), strict=True)
    rows["verdict"] = np.where(rows["p_holm"] <= ALPHA, np.where(lead > 0, above, below), "inconclusive")
    rows["away_from_human"] = rows["away_from_human"].eq(True) & (rows["verdict"] != "inconclusive")
    # In the worst case, Holm's correction asks this of a lone true effect.
    alpha = ALPHA / max(1, rows["p"].count())
    needed = np.array([_needed(row, alpha) for row in rows.to_dict("records")], dtype=float).reshape(-1, 2)
    rows["needed"], rows["needed_if_variance_exact"] = needed.T
    rows["more_samples"] = np.ceil((rows["needed"] - rows["units"]) * rows["samples"] / rows["units"])
    return rows


def concluded_together(groups: Sequence[Sequence[Test]]) -> list[list[Test]]:
    """All tests of all groups under one correction, with A's verdicts."""
    rows = pd.DataFrame(chain(*groups))
    tests = iter(concluded(rows, of_first=True).to_dict("records") if len(rows) else ())
    return [list(islice(tests, len(group))) for group in groups]


def _needed(row: dict[str, Any], alpha: float) -> list[int | None]:
    """The units in all, always more than there are: with a cautious deviation, and with the one that was seen."""
    if row["size"] not in (UNCLEAR, MATTERS) or (row["size"] == MATTERS and row["verdict"] != "inconclusive"):
        return [None, None]
    gaps = [gap for gap in (row["gap"], row["joint_gap"]) if pd.notna(gap)]
    smallest, least, most = row["smallest_gap"], max(0, min(gaps), -max(gaps)), max(map(abs, gaps))
    deviation = row["se"] * math.sqrt(row["units"])
    cautious = cautious_deviation(deviation, row["df"])
    if row["verdict"] != "inconclusive":
        distance, alpha = max(0, least - smallest, smallest - most), ALPHA
    elif row["unit"] != "document" and (units_needed(smallest, cautious, alpha) or math.inf) > row["units"]:
        distance = smallest
    else:
        # The interval must leave out zero or the smallest gap, and the further of the two is the quicker.
        distance = min(smallest, max(least, smallest - most))
    counts = (units_needed(distance, each, alpha) for each in (cautious, deviation))
    return [count and max(count, int(row["units"]) + 1) for count in counts]


def units_needed(gap: float, deviation: float, alpha: float) -> int | None:
    """The fewest pairs, from three on, with which a two-sided t test finds `gap` four times in five."""

    def is_enough(count: int) -> bool:
        critical = -special.stdtrit(count - 1, alpha / 2)
        missed = special.nctdtr(count - 1, min(gap / deviation * math.sqrt(count), 1e4), critical)
        # Far in the tail it is NaN.
        return not missed > 1 - POWER

    count = bisect_left(range(MOST_UNITS), True, lo=3, key=is_enough)
    return count if count < MOST_UNITS else None


def cautious_deviation(deviation: float, df: float) -> float:
    """From three seeds the estimate is too low two times in three, and this is 2.1 times as much."""
    return deviation * math.sqrt(df / special.chdtri(df, CONFIDENCE))


def two_se_rule(table: pd.DataFrame) -> pd.Series:
    """What the paper's rule would say. With three seeds it finds a difference in about one null case of five."""
    se = table["seed_se"]
    return pd.Series(np.where((se > 0) & (table["gap"].abs() >= 2 * se), "differs", "-"), table.index)


def with_template_verdicts(table: pd.DataFrame, verdict: str, question: pd.DataFrame) -> pd.DataFrame:
    """Rows with the same `question` ask the same of their templates. A table with one template stays as it is."""
    said = pd.Series(None, index=table.index, dtype=object)
    for setting, family in across_templates(table):
        if "template" in table and "template" not in setting:
            judged = family.dropna(subset=verdict)
            for _, same in judged.groupby([question[name] for name in question], dropna=False):
                if same["template"].is_unique:
                    said[same.index] = _summed_up(same[verdict], family["template"].nunique())
    return table.assign(across_templates=said) if said.notna().any() else table


def _summed_up(verdicts: pd.Series, templates: int) -> str:
    decided = verdicts[verdicts != "inconclusive"]
    if decided.nunique() > 1:
        return "flips"
    alike = decided if len(decided) else verdicts
    share = "all" if len(alike) == templates else f"{len(alike)} of"
    lacking = templates - len(verdicts)
    text = f"{alike.iloc[0]} under {share} {templates}"
    return f"{text}, {lacking} not judged" if lacking else text
