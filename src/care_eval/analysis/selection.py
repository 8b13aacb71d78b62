"""What a strategy's name selects, wherever a user gives one."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import NamedTuple

import pandas as pd

from care_eval.analysis.groups import ordered_strategies, strategies_of
from care_eval.errors import UserError, unknown_name
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.strategies import StrategySpec, parse_strategy

#: Gives a study's plug-ins by name. It reads the store, so it is called only where their defaults are needed.
Plugins = Callable[[], Mapping[str, StrategyPlugin]]


class _Meaning(NamedTuple):
    #: It is the same whether or not defaults are spelt out.
    settings: Hashable
    has_open_dial: bool


def named_by(name: str, rows: pd.DataFrame, plugins: Plugins = dict) -> pd.Series:
    """Marks the rows that a name stands for.

    A method's name stands for all of its settings. A name with settings stands for those, with defaults for the rest,
    so the default alone is chosen by spelling one out.
    """
    wanted, strategies = parse_strategy(name), strategies_of(rows).astype(object)
    found = _matches(wanted, strategies, rows, plugins)
    if wanted.is_twin:
        # At equal steps the protocol's rules share one twin, under any of their names.
        at_steps = rows.reindex(columns=["budget", "status"]).isna().all(axis=1)
        found |= at_steps & _matches(wanted.stored, strategies.map(lambda each: each.stored), rows, plugins)
    if not found.any() and not wanted.written:
        # A rule's name also stands for the rule on another order.
        return strategies.map(lambda each: each.title == wanted.title).astype(bool)
    return found


def require_named(name: str, rows: pd.DataFrame, plugins: Plugins = dict) -> pd.Series:
    """As `named_by`, but a name that stands for nothing is a mistake."""
    if not (found := named_by(name, rows, plugins)).any():
        known = ordered_strategies(rows)
        raise unknown_name("strategy", name, known, f"There are: {', '.join(known)}.")
    return found


def is_method(name: str) -> bool:
    strategy = parse_strategy(name)
    return strategy.spelling == parse_strategy(strategy.method).spelling


def _matches(wanted: StrategySpec, strategies: pd.Series, rows: pd.DataFrame, plugins: Plugins) -> pd.Series:
    if is_method(wanted.text):
        return strategies.map(lambda each: each.method == wanted.method).astype(bool)
    known = {} if wanted.built_in and (wanted.order or wanted).built_in else plugins()
    meant, found = _meaning(wanted, known), pd.Series(False, rows.index)
    # A dial that was searched is no longer at its default.
    is_searched = rows.reindex(columns=["dial"])["dial"].notna()
    for strategy in (each for each in set(strategies) if each.title == wanted.title):
        own = _meaning(strategy, known)
        if own == meant:
            found |= strategies == strategy
        elif own.settings == meant.settings and own.has_open_dial:
            found |= (strategies == strategy) & ~is_searched
    return found


def _meaning(strategy: StrategySpec, plugins: Mapping[str, StrategyPlugin]) -> _Meaning:
    with suppress(UserError):
        return _Meaning(strategy.canonical(plugins).spelling, bool(strategy.with_plugin(plugins).open_dial))
    # Tables may have come without the store that describes their plug-ins.
    return _Meaning(strategy.spelling, False)
