"""From a strategy's declaration and settings to what the loop runs."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

from care_eval.decoding.loop import Policy
from care_eval.decoding.orders import ByConfidence, Order
from care_eval.decoding.procedures import BestOf, Procedure, Twin
from care_eval.decoding.remasking import Rule
from care_eval.errors import UserError, unknown_name
from care_eval.study.declarations.strategy import COMMON
from care_eval.study.feeding import read_cache
from care_eval.study.strategies import BEST_OF, ON, STRATEGIES, TWIN


def build_strategy(name: str, /, **settings: Any) -> Procedure:
    """A built-in strategy, given all of its settings."""
    return assemble(name, settings, built_in)


def assemble(
    name: str, settings: dict[str, Any], build: Callable[[str, dict[str, Any]], Policy], claimed: Container[str] = ()
) -> Procedure:
    """Add what any strategy can have to the one that `build` makes: blocks, guidance, an order, a twin and so on.

    `claimed` are the names of a plug-in's own settings.
    """
    own = {key: value for key, value in settings.items() if not key.startswith(ON)}
    common = {key.replace("cfg", "guidance"): own.pop(key) for key in COMMON if key in own and key not in claimed}
    if common.get("cache"):
        common["cache"], common["refresh"] = read_cache(common["cache"])
    if name == BEST_OF:
        return BestOf(Policy(ByConfidence(), **common), **own)
    strategy = replace(build(name.removeprefix(TWIN), own), **common)
    if ON in settings:
        of_order = {key.removeprefix(ON): value for key, value in settings.items() if key.startswith(ON) and key != ON}
        strategy = replace(strategy, order=build(settings[ON], of_order).order)
    return Twin(strategy) if name.startswith(TWIN) else strategy


def built_in(name: str, settings: dict[str, Any]) -> Policy:
    if name not in STRATEGIES:
        raise unknown_name("strategy", name, STRATEGIES)
    try:
        built = (STRATEGIES[name].build or ByConfidence)(**settings)
    except TypeError:
        raise UserError(f"Strategy {name!r} cannot have just the settings {sorted(settings)}.") from None
    if isinstance(built, Rule):
        return Policy(ByConfidence(), built)
    return Policy(built) if isinstance(built, Order) else built
