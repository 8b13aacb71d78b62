"""What `care-eval compare --curve` shows."""

import pandas as pd

from care_eval.report.tables import Subtable, readable_table
from care_eval.study.declarations.product import Shown

_SHOWN = Shown(
    listed="metric a b a_unmask_temp? b_unmask_temp? a_token_temp? a_points b_points a_mean b_mean gap ci_low ci_high "
    "p_holm verdict size? cost_ratio by",
    signs={"gap": "a - b", "cost_ratio": "a / b"},
)
_LEGEND = (
    "The means and the gap are over the costs that both curves cover, with straight lines in the logarithm of cost. "
    "cost_ratio is the geometric mean over the scores that both reach. Intervals are 95%, from resampling all points "
    "at once, and p_holm has Holm's correction over one metric's rows."
)


def curve_printout(table: pd.DataFrame) -> tuple[list[Subtable], str]:
    """The subtables and their legend."""
    ratios = table[["cost_ratio", "cost_ratio_low", "cost_ratio_high"]].itertuples(index=False)
    counts = [f"{row.units:,} {row.unit}s" for row in table.itertuples()]
    rows = table.assign(cost_ratio=[_ratio(*each) for each in ratios], by=counts)
    return readable_table("compare", rows, _SHOWN), _LEGEND


def _ratio(ratio: float, low: float, high: float) -> str:
    if pd.isna(ratio):
        return "-"
    if pd.isna(low) and pd.isna(high):
        return f"{ratio:.2f} (unbounded)"
    if pd.isna(low) or pd.isna(high):
        return f"{ratio:.2f} (at most {high:.2f})" if pd.isna(low) else f"{ratio:.2f} (at least {low:.2f})"
    return f"{ratio:.2f} ({low:.2f} to {high:.2f})"
