"""Whether regenerated samples could come from the same process as the stored ones, where tokens cannot be compared."""

from collections.abc import Iterator

import pandas as pd
from scipy import special

#: The aim for how often an honest run fails, over all of its tests together.
FALSE_ALARMS = 0.001
#: With fewer pairs an interval is too wide to exclude anything.
FEWEST_PAIRS = 8
_ROUNDING = 1e-9


def disagreements(pairs: pd.DataFrame) -> Iterator[str]:
    """`pairs` has a row per sample and `metric`, with its `stored` and `rerun` values, and where it belongs.

    Each `result` is tested alone, and each `group` of results together, which finds a small shift in all of them.
    Cells of one `seed` share their noise, so the unit is a seed's `prompt_id`.
    """
    tests = []
    for level in ("result", "group"):
        for (name, metric), rows in pairs.dropna().groupby([level, "metric"], sort=False):
            if level == "result" or rows["result"].nunique() > 1:
                tests.append((name, metric, rows.groupby(["seed", "prompt_id"])[["stored", "rerun"]].mean()))
    for name, metric, units in tests:
        gaps = units["stored"] - units["rerun"]
        if len(gaps) < FEWEST_PAIRS:
            continue
        reach = gaps.sem() * special.stdtrit(len(gaps) - 1, 1 - FALSE_ALARMS / len(tests) / 2)
        if abs(gaps.mean()) > reach + _ROUNDING:
            rerun = units["rerun"].mean()
            yield (
                f"{name}: {metric} is {units['stored'].mean():.4g} in {len(gaps)} stored samples, "
                f"outside the rerun's interval of {rerun - reach:.4g} to {rerun + reach:.4g}"
            )
