"""A study's results in a screen or two of plain text."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from care_eval.analysis.groups import judged_metrics
from care_eval.analysis.views import SettingView
from care_eval.planning.record import StudyRecord
from care_eval.report.sections import Section
from care_eval.report.tables import as_text
from care_eval.report.wording import cell_text, details, heading, with_error

_MAX_ROWS = 24
_LEVELS = ["strategy", "steps", "unmask_temp"]
_WITH_ERRORS = ("mauve", "ppl", "bigram_sq")


def summary_text(study: StudyRecord, views: Sequence[SettingView], further: Sequence[Section] = ()) -> str:
    closing = [
        "Values are means over seeds, ± one standard error. A gap is a finding only if `care-eval compare` says so.",
        f"Built tables: {', '.join(study.tables)}. Built figures: {', '.join(study.figures) or 'none'}.",
        *study.omissions,
    ]
    return "\n\n".join([as_text([*map(_section, views), *further]), "\n".join(closing)]) + "\n"


def cut_off_notes(rows: pd.DataFrame) -> list[str]:
    if "cut_off" not in rows or (shares := rows["cut_off"].dropna()).empty:
        return []
    spread = f" ({_percent(shares.min())} to {_percent(shares.max())} by row)" if shares.nunique() > 1 else ""
    advice = " More generate_tokens would give them room." if shares.any() else ""
    return [f"The length cut off {_percent(shares.mean())} of the answers{spread}.{advice}"]


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _section(view: SettingView) -> Section:
    means = view.means
    metrics = ["nfe", *["acceptance"] * view.is_text, *judged_metrics(means)]
    human: dict[str, Any] = {"strategy": "human", **view.human}
    notes = cut_off_notes(means)
    if pd.notna(truth := means["ppl_true"].iloc[0]):
        notes.append(f'The true perplexity is {truth:.1f}; "human" is text drawn from the chain itself.')
    if len(means) > _MAX_ROWS:
        notes.append(f"{len(means) - _MAX_ROWS} more rows are in the cells table.")
    rows = [
        [
            with_error(column, row[column], row[f"{column}_se"])
            if column in _WITH_ERRORS
            else cell_text(column, row.get(column))
            for column in _LEVELS + metrics
        ]
        for row in [*means.head(_MAX_ROWS).to_dict("records"), *[human] * view.is_text]
    ]
    notes += [f"! {warning}" for warning in view.shortfalls + view.flags]
    return Section(f"{heading(view.setting)}\n{details(view.setting)}", _LEVELS + metrics, rows, notes)
