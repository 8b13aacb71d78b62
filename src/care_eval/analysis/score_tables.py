"""Reading and checking a user's table of scores."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from care_eval.analysis.groups import FACTORS, SETTING, items_of
from care_eval.errors import UserError, did_you_mean
from care_eval.records import Record, print_note, read_records
from care_eval.study.bounds import MAX_CELLS
from care_eval.study.declarations.axis import AXES, OPTIONAL, optional_in
from care_eval.study.strategies import parse_strategy

_NUMERIC_SETTINGS = ("prefix_tokens", "generate_tokens", "n", *(axis.name for axis in AXES if axis.kind is not str))
_NAMES = ("strategy", *(name for name in SETTING if name not in _NUMERIC_SETTINGS))
# What spreadsheets, pandas and people call a row that sums up others.
_SUMMARY = (
    r"(?:grand |sub ?)?totals?|overall|means?|averages?|avg|median|std|stdev|sd|sem?|variance"
    r"|gesamt(?:ergebnis)?|summe|mittelwert|moyenne|promedio"
)
# These could also name a strategy.
_MAYBE_SUMMARY = rf"\b(?:{_SUMMARY}|all|sum|count|min|max|best|Σ)\b"

Row = dict[str, Any]


def read_score_table(path: Path, metric: str, note: Callable[[str], None] = print_note) -> pd.DataFrame:
    """Needs the columns strategy, steps, unmask_temp, seed and the metric. Settings such as model are kept.

    A `budget` or `nfe` may stand for the steps. A study's own columns on its budgets are kept too.
    """
    if metric in (*FACTORS, *SETTING, "seed"):
        raise UserError(f"{metric} is a setting, not a metric. Name a column of scores, such as mauve.")
    rows: dict[tuple[Any, ...], Row] = {}
    places, summaries, spellings = [], [], dict[Any, str]()
    for record in read_records(path, (*FACTORS, "seed"), note):
        if label := _summary_label(record, metric):
            summaries.append(f"{record.place.rpartition(', ')[2]} ({label})")
            continue
        cell = _cell(record)
        cell["strategy"] = spellings.setdefault(parse_strategy(cell["strategy"]).spelling, cell["strategy"])
        key = tuple(sorted((name, value) for name, value in cell.items() if pd.notna(value)))
        if key in rows:
            given = (name for name in (*FACTORS, "budget", "seed") if pd.notna(cell.get(name)))
            levels = ", ".join(f"{name} {cell[name]}" for name in given)
            advice = "Keep one row per cell and seed, or tell budgets apart by a column `budget`"
            raise UserError(f"{record.place} repeats the cell {levels}. {advice}.")
        if len(rows) == MAX_CELLS:
            raise UserError(f"{path} passes the limit of {MAX_CELLS:,} cells. Give one row per cell and seed.")
        rows[key] = cell | _scores(record, metric) | _served_budgets(record)
        places.append(record.place)
    if summaries:
        more = f" and {len(summaries) - 3} more" if len(summaries) > 3 else ""
        note(f"{path.name}: left out what sums up other rows: {', '.join(summaries[:3])}{more}")
    if not rows:
        raise UserError(f"{path} has no rows. Give a table with strategy, steps, unmask_temp, seed and {metric}.")
    table = pd.DataFrame(rows.values())
    if any(isinstance(seed, str) for seed in table["seed"]):
        table["seed"] = table["seed"].astype(str)
    if "setup" not in table:
        _refuse_stray_names(table, places)
        _refuse_summaries(table, places)
    if 0 < (missing := int(table[metric].isna().sum())) < len(table):
        note(f"{path.name}: left out {missing} of {len(table)} rows, which have no value of {metric}")
    return table


def _amount_column(record: Record) -> str:
    return next((name for name in ("steps", "budget", "nfe") if name in record.fields), "steps")


def _summary_label(record: Record, metric: str) -> str | None:
    """The label of a row such as Total, or a cell's mean. It stands in the place of a level, or the row lacks one."""
    texts = {name: "" if value is None else str(value).strip() for name, value in record.fields.items()}
    levels = [texts[name] for name in (_amount_column(record), "unmask_temp", "seed") if name in texts]
    is_whole = all(level.strip("-–— ") for level in levels) and texts.get("strategy")
    labels = levels if is_whole else [text for name, text in texts.items() if name not in (metric, "notes")]
    return next((text for text in labels if re.search(_MAYBE_SUMMARY, text, re.IGNORECASE)), None)


def _refuse_summaries(table: pd.DataFrame, places: list[str]) -> None:
    """A row of totals that has every level filled in would pass for a strategy or a setting of its own."""
    seeds = Counter(table["seed"])
    for column in (name for name in _NAMES if name in table):
        counts = Counter(table[column])
        for place, name, seed in zip(places, table[column], table["seed"], strict=True):
            # A sum or a mean of the seeds is seldom a seed, whatever the row is called.
            is_lone = counts[name] == seeds[seed] == 1 < min(max(counts.values()), max(seeds.values()))
            if is_lone or re.fullmatch(rf"(?:\S+ )?(?:{_SUMMARY})\W*", str(name), re.IGNORECASE):
                raise UserError(
                    f"{place} has the {column} {name!r}, and seems to sum up other rows. Remove it. "
                    f"If it is a {column}, give it another name, and a row for each seed."
                )


def _cell(record: Record) -> Row:
    if "seeds" in record.fields and "seed" not in record.fields:
        raise UserError(f"{record.place} is a mean over seeds. Give a row for each seed, as a study's cells table has.")
    cell: Row = {"strategy": _strategy(record), "seed": _seed(record)}
    amount = _amount_column(record)
    cell |= {name: _level(record, name) for name in (amount, "unmask_temp")}
    if blank := [name for name, value in cell.items() if value == ""]:
        raise UserError(f"{record.place} has no value of {blank[0]}. Fill it in, or remove the row.")
    if amount != "nfe" and (not isinstance(cell[amount], int) or cell[amount] < 1):
        raise UserError(f"{record.place}: {amount} must be a whole number of at least 1, not {cell[amount]}.")
    if amount == "steps" and "budget" in record.fields:
        with suppress(UserError):
            cell["budget"] = _level(record, "budget") or math.nan
    cell.setdefault("steps", math.nan)
    # In a table made elsewhere, n may be a count of accepted texts, which differs from cell to cell.
    given = [name for name in SETTING if name in record.fields and (name != "n" or "setup" in record.fields)]
    setting = {name: (_name if name in _NAMES else _level)(record, name) for name in given}
    return setting | {name: OPTIONAL[name] for name in optional_in(setting) if setting[name] == ""} | cell


def _scores(record: Record, metric: str) -> Row:
    scores: Row = {name: record.number(name) for name in ("nfe", "flops", f"{metric}_human") if name in record.fields}
    scores[metric] = record.number(metric)
    if "samples_hash" in record.fields:
        scores["samples_hash"] = _name(record, "samples_hash") or None
    if "setup" in record.fields and isinstance(record.fields.get(items_of(metric)), list):
        scores[items_of(metric)] = record.fields[items_of(metric)]
    return scores


def _served_budgets(record: Record) -> Row:
    if not {"by_steps", "budgets", "budget_strategies"} <= record.fields.keys():
        return {}

    def listed(name: str, item: str) -> list[Any]:
        # A CSV has them as Python or NumPy prints a list.
        value = record.fields.get(name) or []
        return value if isinstance(value, list) else re.findall(item, str(value))

    numbers = {name: listed(name, r"\d+") for name in ("budgets", "saturated_budgets")}
    names = listed("budget_strategies", r"[^\s'\",\[\]][^\s'\"\]]*")
    if len(names) != len(numbers["budgets"]) or not all(str(n).isdecimal() for some in numbers.values() for n in some):
        raise UserError(f"{record.place}: budgets must list whole numbers, and budget_strategies a name for each.")
    served = {name: list(map(int, some)) for name, some in numbers.items()} | {"budget_strategies": names}
    return served | {"by_steps": _name(record, "by_steps").lower() not in ("false", "0")}


def _level(record: Record, name: str) -> Any:
    """One spelling per level: 0, 0.0 and "0.00" are the same."""
    number = record.number(name)
    if number < 0:
        raise UserError(f"{record.place}: {name} must be at least 0, not {number:g}.")
    return "" if math.isnan(number) else int(number) if number.is_integer() else number


def _name(record: Record, name: str) -> str:
    value = record.value(name)
    text = str(value) if isinstance(value, int | float) else record.text(name)
    return unicodedata.normalize("NFKC", text).strip()


def _seed(record: Record) -> Any:
    """A number, or a label such as run_a."""
    if (text := _name(record, "seed")).isdecimal() and len(text) < 40:
        return int(text)
    with suppress(UserError):
        return _level(record, "seed")
    return text


def _strategy(record: Record) -> str:
    """A built-in strategy gets the name that a study gives it. Others are taken as they are written."""
    text = _name(record, "strategy")
    with suppress(UserError):
        return parse_strategy(text.lower()).canonical().text
    return text


def _refuse_stray_names(table: pd.DataFrame, places: list[str]) -> None:
    """A slip in a name would silently take its row out of its cell, and into a setting of its own."""
    levels = table[[name for name in (*SETTING, *FACTORS) if name in table]].astype(object).fillna("")
    for column in (name for name in _NAMES if name in levels):
        counts = Counter(levels[column])
        rests = levels.drop(columns=column).itertuples(index=False, name=None)
        seeds: dict[tuple[Any, ...], dict[str, set[Any]]] = {}
        rows = list(zip(places, levels[column], rests, table["seed"], strict=True))
        for _, name, rest, seed in rows:
            seeds.setdefault(rest, {}).setdefault(name, set()).add(seed)
        commonest = {name.casefold(): name for name, _ in reversed(counts.most_common())}
        for place, name, rest, seed in rows:
            usual = commonest[name.casefold()]
            meant = [] if usual == name else [usual]
            if counts[name] == 1:
                meant += [other for other, has in seeds[rest].items() if seed not in has and counts[other] > 1]
            if guess := did_you_mean(name, meant):
                raise UserError(f"{place} has the {column} {name!r}, unlike the other rows.{guess} Spell them alike.")
