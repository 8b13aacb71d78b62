"""A user's table of scores, checked and made ready for the statistics."""

import math
from pathlib import Path
from typing import Any

import pandas as pd

from care_eval.analysis.groups import FACTORS, SETTING, items_of
from care_eval.errors import UserError
from care_eval.records import Record, read_records


def read_score_table(path: Path, metric: str) -> pd.DataFrame:
    """Needs the columns strategy, steps, unmask_temp, seed and the metric. Settings such as model are kept."""
    if metric in (*FACTORS, *SETTING, "seed"):
        raise UserError(f"{metric} is a setting, not a metric. Name a column of scores, such as mauve.")
    rows: dict[tuple[Any, ...], dict[str, Any]] = {}
    for record in read_records(path):
        cell = _cell(record)
        key = tuple(sorted(cell.items()))
        if key in rows:
            levels = ", ".join(f"{name} {cell[name]}" for name in (*FACTORS, "seed"))
            raise UserError(f"{record.place} repeats the cell {levels}. Keep one row per cell and seed.")
        extras = {name: record.number(name) for name in ("nfe", f"{metric}_human") if name in record.fields}
        rows[key] = cell | extras | {metric: record.number(metric)}
        if "samples_hash" in record.fields:
            rows[key]["samples_hash"] = record.fields["samples_hash"]
        if "setup" in cell and isinstance(record.fields.get(items_of(metric)), list):
            rows[key][items_of(metric)] = record.fields[items_of(metric)]
    if not rows:
        raise UserError(f"{path} has no rows. Give a table with strategy, steps, unmask_temp, seed and {metric}.")
    return pd.DataFrame(rows.values())


def _cell(record: Record) -> dict[str, Any]:
    cell = {name: _level(record.fields[name]) for name in SETTING if name in record.fields}
    if "setup" not in cell:
        # In a table made elsewhere, n may be a count of accepted texts, which differs from cell to cell.
        cell.pop("n", None)
    cell |= {"strategy": record.text("strategy").strip(), "seed": _level(record.value("seed"))}
    cell |= {name: _level(record.number(name)) for name in ("steps", "unmask_temp")}
    for name in (*FACTORS, "seed"):
        if cell[name] == "":
            raise UserError(f"{record.place} has no value of {name}. Fill it in.")
    return cell


def _level(value: Any) -> Any:
    """One spelling per level: 0, 0.0 and "0.00" are the same."""
    text = "" if value is None else str(value).strip()
    try:
        number = float(text)
    except ValueError:
        return text
    if not math.isfinite(number):
        return "" if math.isnan(number) else text
    return int(text) if text.isdecimal() else int(number) if number.is_integer() else number
