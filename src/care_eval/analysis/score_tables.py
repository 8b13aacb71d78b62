"""A user's table of scores: checked, and cut into the fully crossed parts that an ANOVA needs."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pydantic import ValidationError

from care_eval.analysis.budgets import MATCHED, by_budget, by_steps, equal_nfe, unspent_notes
from care_eval.analysis.groups import FACTORS, SETTING, anova_factors, by_setting, items_of, varied_axes
from care_eval.errors import UserError, did_you_mean
from care_eval.planning.grids import parts_of
from care_eval.records import Record, print_note, read_records
from care_eval.store.files import read_table
from care_eval.study.bounds import MAX_CELLS
from care_eval.study.config import Grid, Study
from care_eval.study.declarations.axis import AXES, OPTIONAL, optional_in
from care_eval.study.limit import UNITS, Unit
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


class Crossing(NamedTuple):
    """The part of a table that gets one ANOVA. It should have every combination of its factors' levels."""

    #: They are rows of `by_budget`, with the budget as `steps`, if it is `budgeted`.
    cells: pd.DataFrame
    grid: str | None = None
    note: str = ""

    @property
    def budgeted(self) -> bool:
        return "unit" in self.cells

    @property
    def notes(self) -> list[str]:
        return [self.note, *(unspent_notes(self.cells) if self.budgeted and "nfe" in self.cells else ())]


def grids_of(path: Path) -> tuple[Grid, ...]:
    """The grids that a study's own Parquet table says it was made from."""
    if path.suffix == ".parquet":
        with suppress(UserError, ValidationError, KeyError):
            return Study.model_validate(read_table(path)[1]["settings"]).grids
    return ()


def crossed_parts(table: pd.DataFrame, grids: Sequence[Grid] = ()) -> Iterator[Crossing]:
    """A table from elsewhere is never cut down, since a cell that it lacks may be a slip."""
    for _, cells in by_setting(table, ignoring=varied_axes(table)):
        if "by_steps" not in cells:
            yield _as_a_whole(cells)
            continue
        budgeted = _at_budgets(cells)
        by_unit = {unit: budgeted[budgeted["unit"] == unit] for unit in UNITS}
        by_unit["steps"] = by_steps(cells)
        is_any_varied = any(map(_is_varied, by_unit.values()))
        for unit, rows in by_unit.items():
            if rows.empty:
                continue
            if declared := list(_declared(rows, unit, grids)):
                yield from declared
            elif _is_varied(rows) or not is_any_varied:
                yield _most_of(rows)


def _with_budgets(cells: pd.DataFrame, budgets: pd.Series) -> pd.DataFrame:
    """Gives each cell its one budget, as a study's cells table would list it."""
    lists = {"budgets": [[budget] for budget in budgets], "budget_strategies": [[name] for name in cells["strategy"]]}
    return _at_budgets(cells.assign(**lists))


def _at_budgets(cells: pd.DataFrame) -> pd.DataFrame:
    defaults = {"nfe": math.nan, "saturated_budgets": [[]] * len(cells)}
    lacking = {name: value for name, value in defaults.items() if name not in cells}
    rows = by_budget(cells.assign(**lacking))
    if "nfe" in lacking:
        del rows["nfe"]
    # A table that lacks what was spent is taken at its word.
    status = rows["status"].where(rows["unit"].isin(cells.columns), MATCHED)
    return rows.assign(status=status, steps=rows["budget"], by_steps=True)


def _is_varied(cells: pd.DataFrame) -> bool:
    return len(cells.drop_duplicates(anova_factors(cells))) > 1


def _is_crossed(cells: pd.DataFrame) -> bool:
    factors = anova_factors(cells)
    whole = len(cells.drop_duplicates(factors)) == math.prod(cells[factor].nunique() for factor in factors)
    return whole and not cells.duplicated([*factors, "seed"]).any()


def _as_a_whole(cells: pd.DataFrame) -> Crossing:
    if _is_crossed(cells):
        return Crossing(cells)
    if "budget" in cells and cells["budget"].notna().all():
        return Crossing(_with_budgets(cells, cells["budget"]))
    if "nfe" in cells and cells["nfe"].notna().all():
        levels: dict[float, int] = {}
        for nfe in sorted(cells["nfe"].unique(), reverse=True):
            levels[nfe] = next((level for level in levels.values() if equal_nfe(nfe, level)), round(nfe))
        budgeted = _with_budgets(cells, cells["nfe"].map(levels))
        if _is_crossed(budgeted):
            return Crossing(budgeted, note="budgets are read from nfe, where values within 5% or one pass are one")
    if cells["steps"].isna().any() or cells.duplicated([*anova_factors(cells), "seed"]).any():
        raise UserError("Some rows have a budget and others have none, or nfe does not match. Give every row a budget.")
    return Crossing(cells)


def _declared(cells: pd.DataFrame, unit: Unit, grids: Sequence[Grid]) -> Iterator[Crossing]:
    """The cells of each of a study's grids, where they are fully crossed."""
    first = cells.iloc[0]

    def spelling(text: str) -> Hashable:
        strategy = parse_strategy(text)
        with suppress(UserError):
            strategy = strategy.canonical()
        return (strategy.stored if unit == "steps" else strategy).spelling

    def has_model(grid: Grid) -> bool:
        names = {first["model"], str(first["model"]).partition("@")[0]}
        return any(names & {model, Path(model).name} for model in grid.models)

    for number, grid in enumerate(grids, start=1):
        if (
            first["task"] not in grid.tasks
            or first["generate_tokens"] != grid.generate_tokens
            or (any(map(has_model, grids)) and not has_model(grid))
        ):
            continue
        label, amounts = parts_of(grid, grid.name or str(number)).get(unit, ("", ()))
        levels = {"steps": amounts, "seed": grid.seeds, **grid.levels(first["task"])}
        named = cells["strategy"].map(spelling).isin(set(map(spelling, grid.strategies)))
        own = cells[named & cells.reindex(columns=list(levels)).fillna(OPTIONAL).isin(levels).all(axis=1)]
        if _is_varied(own) and _is_crossed(own):
            yield Crossing(own, label)


def _most_of(whole: pd.DataFrame) -> Crossing:
    """Drops the level with the most gaps until none is left. The scores have no say in it."""
    cells, factors = whole, anova_factors(whole)
    while not _is_crossed(present := cells.drop_duplicates(factors)):
        counts = {factor: present[factor].value_counts() for factor in factors if present[factor].nunique() > 1}
        shares = [(n * len(own), factor, level) for factor, own in counts.items() for level, n in own.items()]
        _, factor, level = min(shares)
        cells = cells[cells[factor] != level]
    if len(cells) == len(whole):
        return Crossing(whole)
    kept = ", ".join(f"{factor} {' '.join(map(str, cells[factor].unique()))}" for factor in factors)
    return Crossing(cells, note=f"of {len(whole)} rows, the {len(cells)} fully crossed ones: {kept}")
