"""What a test means: its verdict, whether the gap matters, and the samples that would settle an open question."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from care_eval.analysis.groups import across_templates, at_seeds, higher_is_better
from care_eval.analysis.paired import GAP_COLUMNS, ErrorsByDocument, holm, paired
from care_eval.study.bounds import ALPHA
from care_eval.study.declarations.metric import metric_named

EQUIVALENT, MATTERS, UNCLEAR = "equivalent", "matters", "unclear"
# What a side is called that lies above the other, and below it, by whether higher is better.
_WORDS = {True: ("win", "loss"), False: ("loss", "win"), None: ("higher", "lower")}
#: What `concluded` reads, and a table that shows only the gap must therefore keep.
JUDGED_COLUMNS = (
    *GAP_COLUMNS,
    "joint_gap",
    "df",
    "unit",
    "units",
    "samples",
    "smallest_gap",
    "size",
    "away_from_human",
)
POWER = 0.8
#: The standard deviation is taken at this one-sided upper confidence limit.
CONFIDENCE = 0.8
MOST_UNITS = 10**7


def judged(
    first: pd.DataFrame, second: pd.DataFrame, metric: str, errors: ErrorsByDocument, smallest: float | None = None
) -> tuple[pd.Index, dict[str, Any]]:
    """As `paired`, with the gap's `size` beside the smallest that matters. By default that is the metric's own."""
    seeds, test = paired(first, second, metric, errors)
    first, second = at_seeds(first, seeds), at_seeds(second, seeds)
    declared, means = metric_named(metric), [first[metric].mean(), second[metric].mean()]
    human = math.nan
    if declared.human_column in first:
        human = sum(side[declared.human_column].mean() for side in (first, second)) / 2
    drawn = test["units"] if test["unit"] == "item" else first["n"].sum() if "n" in first else math.nan
    return seeds, test | {"samples": drawn} | sized(metric, test, means, human, smallest)


def sized(
    metric: str, test: Mapping[str, Any], means: Sequence[float], human: float, smallest: float | None
) -> dict[str, Any]:
    """What a test's interval and the two sides' `means` say beside the smallest gap and the human value."""
    declared = metric_named(metric)
    smallest = smallest or declared.gap or (declared.relative_gap or math.nan) * abs(sum(means)) / 2
    low, high, size, away = test["ci_low"], test["ci_high"], None, False
    if pd.notna(low) and smallest > 0:
        within, beyond = -smallest < low and high < smallest, low > smallest or high < -smallest
        size = EQUIVALENT if within else MATTERS if beyond else UNCLEAR
    if declared.human_is_goal:
        better, worse = sorted(means, reverse=bool(higher_is_better(metric)))
        away = abs(better - human) > abs(worse - human)
    return {"smallest_gap": smallest, "size": size, "away_from_human": away}


def judged_pair(
    a: pd.DataFrame, b: pd.DataFrame, metric: str, errors: ErrorsByDocument, smallest: float | None
) -> dict[str, Any]:
    """The test as `judged` gives it, with its `metric` and both sides' means over the seeds that they share."""
    seeds, test = judged(a, b, metric, errors, smallest)
    a_mean, b_mean = (at_seeds(side, seeds)[metric].mean() for side in (a, b))
    return {"metric": metric, "a_mean": a_mean, "b_mean": b_mean, **test}


def concluded(rows: pd.DataFrame, of_first: bool) -> pd.DataFrame:
    """The `judged` rows under one correction, with the verdict of the first side or of the second in their `metric`."""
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
    se = table.get("seed_se", table["se"])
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
