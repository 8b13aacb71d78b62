"""The cells table, and what follows from it without a test: counted passes, seconds, fronts and profiles."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from care_eval.analysis.groups import (
    FACTORS,
    SETTING,
    by_setting,
    human_row,
    in_reading_order,
    is_text,
    setting_columns,
    strategies_of,
)
from care_eval.analysis.paired import interval_reach
from care_eval.notes import note, note_columns, notes_of


def partial_of(table: pd.DataFrame) -> str:
    """The warning in the column `partial`, which a table has only if some of its study's cells failed."""
    return next(iter(table["partial"].dropna()), "") if "partial" in table else ""


def cells_table(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows in reading order, with a note on each cell whose samples are another cell's."""
    cells = _with_costs(with_ppl_distance(in_reading_order(rows)))
    notes = [notes_of(cell) for cell in cells.to_dict("records")]
    for _, same in cells.groupby(["setup", "seed", "samples_hash"], sort=False):
        levels = same.head(2)[list(FACTORS)].to_dict("index")
        for row in same.index if len(same) > 1 else ():
            same_as = next(level for other, level in levels.items() if other != row)
            notes[row].append(note("identical_samples", **same_as))
    columns = pd.DataFrame(map(note_columns, notes))
    return cells.drop(columns=list(columns), errors="ignore").join(columns)


def _with_costs(cells: pd.DataFrame) -> pd.DataFrame:
    """Rows and FLOPs are null where they were not counted. Tokens per forward is a ratio of totals."""
    counts = cells.reindex(columns=["query_rows", "flops", "text_tokens", "nfe"]).astype(float)
    speed = counts["text_tokens"] / counts["nfe"]
    return cells.assign(query_rows=counts["query_rows"], flops=counts["flops"], tokens_per_forward=speed)


def with_ppl_distance(cells: pd.DataFrame) -> pd.DataFrame:
    if "ppl_human" not in cells:
        return cells
    return cells.assign(ppl_distance=np.abs(np.log((cells["ppl"] / cells["ppl_human"]).astype(float))))


def with_human_rows(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells, and after each setting's a row for its references."""
    metrics = [column.removesuffix("_human") for column in cells if column.endswith("_human")]
    parts = []
    for setting, group in by_setting(cells):
        parts += [group, pd.DataFrame(human_row(setting, group, metrics) if is_text(setting["task"]) else [])]
    return pd.concat(parts, ignore_index=True)


def nfe_audit_table(cells: pd.DataFrame) -> pd.DataFrame:
    """Nominal steps against counted passes per sample, over all temperatures and seeds."""
    counted = _with_costs(cells).assign(text_tokens=cells.get("text_tokens", np.nan))
    groups = counted.groupby([*setting_columns(cells), "steps", "strategy"], sort=False, dropna=False)
    audit = groups.agg({"nfe": "mean", "nfe_min": "min", "nfe_max": "max", "remasks": "mean", "saturated": "all"})
    occurring = [name for name in ("edits", "nfe_with_writes") if name in cells and cells[name].any()]
    audit = audit.join(groups[["query_rows", "flops", *occurring]].mean(skipna=False))
    if "restored" in cells:
        audit["restored"] = groups["restored"].mean()
    audit = in_reading_order(audit.assign(tokens_per_forward=groups["text_tokens"].mean() / audit["nfe"]).reset_index())
    audit.insert(audit.columns.get_loc("remasks"), "nfe_per_step", audit["nfe"] / audit["steps"])
    return audit


def pareto_front(means: pd.DataFrame) -> pd.Series:
    """Marks the rows that no other row of their setting beats in both perplexity and MAUVE."""
    front = pd.Series(False, index=means.index)
    for _, group in by_setting(means.dropna(subset=["ppl", "mauve"])):
        merits = group[["ppl", "mauve"]].to_numpy(float) * [-1, 1]
        rivals, own = merits[None], merits[:, None]
        front.loc[group.index] = ~((rivals >= own).all(axis=2) & (rivals > own).any(axis=2)).any(axis=1)
    return front


def profiles(means: pd.DataFrame) -> pd.DataFrame:
    """Five measures that rise with merit, each scaled to [0, 1] over the given rows; 1 where all are equal."""
    measures = pd.DataFrame(
        {
            "MAUVE": means["mauve"],
            "1 / PPL": 1 / means["ppl"],
            "1 - Self-BLEU": 1 - means["self_bleu"],
            "Distinct-3": means["distinct_3"],
            "1 / NFE": 1 / means["nfe"],
        }
    )
    span = measures.max() - measures.min()
    return ((measures - measures.min()) / span).mask(measures.notna() & (span == 0), 1)


def seconds_table(cells: pd.DataFrame, timings: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """A row per timed cell. Times are per sample: a batch's time over its size."""
    runs = pd.DataFrame(
        [{**run, "device": job["device"], "batch_size": job["batch_size"]} for job in timings for run in job["runs"]]
    )
    rounds = runs.astype({"flops": float}).groupby(["samples_file", "device", "batch_size"])
    table = rounds[["nfe", "flops", "text_tokens", "seconds", "model_seconds"]].mean().assign(rounds=rounds.size())
    reach = rounds["seconds"].agg(lambda times: interval_reach(times.sem(), len(times) - 1))
    table = table.assign(
        seconds_low=(table["seconds"] - reach).clip(lower=0),
        seconds_high=table["seconds"] + reach,
        sampler_seconds=table["seconds"] - table["model_seconds"],
        tokens_per_second=table.pop("text_tokens") / table["seconds"],
    )
    named = cells[[*(name for name in SETTING if name in cells), *FACTORS, "seed", "samples_file"]].merge(
        table.reset_index()
    )
    learning = "a twin's time includes working out the schedule that it follows"
    return in_reading_order(named.assign(notes=[learning if each.is_twin else "" for each in strategies_of(named)]))
