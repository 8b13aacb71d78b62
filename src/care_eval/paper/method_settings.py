"""The sentences on each method's settings: those that are fixed, those that were tuned, and those of each budget.

They are plain text.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import found_dial
from care_eval.analysis.conclusions import in_a_list
from care_eval.analysis.groups import by_setting, higher_is_better, is_text, methods_of, temperatures_in
from care_eval.planning.tuning import SHORTFALL
from care_eval.report.names import (
    Names,
    capitalised,
    method_name,
    setting_name,
    setting_text,
    strategy_name,
    title_in_prose,
)
from care_eval.report.wording import LEAST_SHORTFALL, printed_settings, setting_phrases
from care_eval.study.limit import Limit
from care_eval.study.strategies import ON, StrategySpec, strategy_rank

#: The words that open a sentence, and one of the clauses that follow them. Without any, it is a whole sentence.
Clause = tuple[str, str]
#: From a strategy to all of its settings.
SettingsOf = Callable[[str], Mapping[str, Any]]


def for_each_setting(
    table: pd.DataFrame, describe: Callable[[pd.DataFrame], Iterable[Clause]], names: Names
) -> Iterator[str]:
    """Says each clause once, in a sentence that names the settings for which it holds unless that is all of them."""
    settings, groups = zip(*by_setting(table), strict=True)
    titles = printed_settings(settings, names)[0]
    tasks = [setting_phrases(setting, names)["task"] for setting in settings]
    holding, sentences = defaultdict(list), defaultdict(list)
    for number, group in enumerate(groups):
        for clause in dict.fromkeys(describe(group)):
            holding[clause].append(number)
    for (opening, words), numbers in holding.items():
        whole = [task for task in tasks if all(n in numbers for n, own in enumerate(tasks) if own == task)]
        where = in_a_list(tasks[n] if tasks[n] in whole else titles[n] for n in numbers)
        sentences["" if len(numbers) == len(groups) else where, opening].append(words)
    for where, opening in sorted(sentences, key=lambda start: bool(start[0])):
        if opening:
            start = f"For {where}, {opening}" if where else capitalised(opening)
            yield f"{start} {'; '.join(sentences[where, opening])}."
        else:
            yield " ".join([f"For {where}:" if where else "", *sentences[where, opening]]).strip()


def number_text(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return value.replace("_", " ") if isinstance(value, str) else f"{value:.12g}"


def values_text(values: Iterable[Any]) -> str:
    return in_a_list(map(number_text, sorted(set(values), key=lambda value: (isinstance(value, str), value))))


def limits_text(rows: pd.DataFrame) -> str:
    """The levels of rows of one unit, as in "16, 24 and 32 passes"."""
    limits = [Limit(rows["unit"].iloc[0], amount) for amount in sorted(rows["amount"].unique())]
    return f"{in_a_list(limit.amount_text for limit in limits)} {limits[0].unit_text}"


def fixed_settings(variants: Sequence[StrategySpec], left_out: Iterable[str]) -> str:
    """All settings of one method, with their defaults, but those that are `left_out`."""
    phrases, keys = [], dict.fromkeys(key for each in variants for key in each.settings)
    for key in (key for key in keys if key not in (ON, *left_out)):
        unstated = [each.settings.get(key) for each in variants if key not in dict(each.written)]
        values = list(dict.fromkeys(each.settings[key] for each in variants if key in each.settings))
        stated = " or ".join(number_text(value) for value in sorted(values) if value not in unstated)
        if len(values) == 1 and None not in unstated:
            phrases.append(setting_text(key, values[0]))
        elif unstated and unstated[0] is not None:
            phrases.append(f"{setting_name(key)} {number_text(unstated[0])}, or {stated} where stated")
        else:
            phrases.append(f"{setting_name(key)} {stated} where stated")
    return "; ".join(phrases) if any("," in phrase for phrase in phrases) else ", ".join(phrases)


def tried_values(trials: pd.DataFrame) -> dict[str, list[Any]]:
    """The values of each setting that one method's trials differ in."""
    keys = dict.fromkeys(key for settings in trials["settings"] for key in settings)
    values = {key: list(dict.fromkeys(settings.get(key, False) for settings in trials["settings"])) for key in keys}
    return {key: own for key, own in values.items() if len(own) > 1}


def tuning_clauses(trials: pd.DataFrame, names: Names) -> Iterator[Clause]:
    """One setting's aim, grid and numbers of trials."""
    first, seeds = trials.iloc[0], trials["seeds"].max()
    units = "documents" if is_text(first["task"]) else "items"
    size = f"{first['n']:g} {units} that the tests do not use, and {seeds:g} seed{'s' if seeds > 1 else ''}"
    yield "a trial has", size
    aim = f"the {'highest' if higher_is_better(first['metric']) else 'lowest'} {title_in_prose(first['metric'], names)}"
    yield "the aim is", LEAST_SHORTFALL if first["metric"] == SHORTFALL else aim
    methods, tried, counts = sorted({*trials["method"]}, key=strategy_rank), defaultdict(list), []
    for method in methods:
        own = trials[trials["method"] == method]
        for key, values in ({name: own[name] for name in temperatures_in(own)} | tried_values(own)).items():
            tried[f"{setting_name(key)} {values_text(values)}"].append(method_name(method, names))
        counts.append(f"{_range(own['trials'])} for {method_name(method, names)}")
    for values, having in tried.items():
        yield "the grid has", f"{values} for {'every method' if len(having) == len(methods) else in_a_list(having)}"
    yield "the number of trials at each level of compute is", in_a_list(counts)


def level_clauses(
    levels: pd.DataFrame, trials: pd.DataFrame, settings_of: SettingsOf, names: Names
) -> Iterator[Clause]:
    """What each of one setting's methods ran with at each budget, and in a tuned study at each step count too."""
    is_tuned = len(trials) > 0
    levels = levels.assign(shown=methods_of(levels) if is_tuned else levels["strategy"])
    for _, rows in (levels if is_tuned else levels[levels["budgeted"]]).groupby("unit", sort=False):
        opening = f"at {limits_text(rows)}{' in turn' if rows['amount'].nunique() > 1 else ''},"
        for shown in sorted(rows["shown"].unique(), key=strategy_rank):
            own = rows[rows["shown"] == shown]
            chosen = tried_values(trials[trials["method"] == shown]) if is_tuned else {}
            each = [_used(same, settings_of, chosen, is_tuned) for _, same in own.groupby("amount")]
            values = {name: [used.get(name, "off") for used in each] for used in each for name in used}
            first, *rest = (_in_turn(name, found) for name, found in values.items())
            further = f" ({', '.join(rest)})" if rest else ""
            only = "" if {*own["amount"]} == {*rows["amount"]} else f", at {limits_text(own)} only,"
            yield opening, f"{strategy_name(shown, names)}{only} takes {first}{further}"


def _used(cells: pd.DataFrame, settings_of: SettingsOf, chosen: Iterable[str], is_tuned: bool) -> dict[str, str]:
    """By setting, the value at one level. What a budget sets can differ by seed."""
    used = {}
    if dial := found_dial(cells).get("dial"):
        key, _, found = dial.partition("=")
        used[key] = found.replace(" to ", "–")
    elif cells["budgeted"].iloc[0]:
        used["steps"] = _range(cells["steps"])
    settings = settings_of(cells["strategy"].iloc[0])
    used |= {key: number_text(settings[key]) for key in chosen if key in settings and key not in used}
    return used | {name: _range(cells[name]) for name in (temperatures_in(cells) if is_tuned else ())}


def _in_turn(key: str, values: Sequence[str]) -> str:
    listed = values[0] if len({*values}) == 1 else f"{', '.join(values[:-1])} and {values[-1]}"
    return f"{listed} steps" if key == "steps" else f"{setting_name(key)} {listed}"


def _range(values: pd.Series) -> str:
    return "–".join(dict.fromkeys(map(number_text, (float(values.min()), float(values.max())))))
