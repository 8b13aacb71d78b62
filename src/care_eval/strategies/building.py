"""From a strategy's declaration and settings to what the loop runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from care_eval.decoding.loop import Policy
from care_eval.decoding.orders import ByConfidence, Order
from care_eval.decoding.procedures import BestOf, Procedure, Programmed, Twin, policy_of
from care_eval.decoding.remasking import Rule
from care_eval.errors import UserError
from care_eval.extensions import RemaskingStrategy, Sampler, UnmaskingOrder
from care_eval.plugins.definitions import refuse_common_settings
from care_eval.plugins.loading import UsersClass
from care_eval.plugins.strategy_calls import load_strategy, strategy_of_class
from care_eval.study.declarations.strategy import COMMON, Value
from care_eval.study.feeding import read_cache
from care_eval.study.strategies import BEST_OF, ON, STRATEGIES, StrategyPlugin, StrategySpec


def procedure_of(strategy: StrategySpec) -> Procedure:
    parts = strategy.plugin.parts if strategy.plugin else []
    for part in parts:
        refuse_common_settings(f"{part.class_name} in {part.source}", part.defaults)

    def build(name: str, own: dict[str, Any]) -> Policy | Programmed:
        for place, part in enumerate(parts):
            if part.name == name:
                # Two plug-ins of one strategy must not draw the same numbers.
                return load_strategy(part, own, "plug-in order" if place else "plug-in")
        return _built_in(name, own)

    return _assembled(strategy, build)


def procedure_of_class(cls: type, /, **settings: Value) -> Procedure:
    """For a class of this process, with the settings that its name could have as a plug-in's."""
    if not (isinstance(cls, type) and issubclass(cls, RemaskingStrategy | UnmaskingOrder | Sampler)):
        kinds = "RemaskingStrategy, UnmaskingOrder or Sampler"
        raise UserError(f"{cls!r} is no strategy. Give a subclass of {kinds}, uncalled.")
    public = {key: getattr(cls, key) for key in dir(cls) if key[0] != "_" and key != "name"}
    defaults = {key: value for key, value in public.items() if isinstance(value, Value)}
    remasks, owner = issubclass(cls, RemaskingStrategy), UsersClass(cls.__name__)
    refuse_common_settings(cls.__name__, defaults)
    plugin = StrategyPlugin(
        name=cls.__name__,
        class_name=cls.__name__,
        remasks=remasks,
        is_sampler=issubclass(cls, Sampler),
        defaults=defaults,
        source="",
        fingerprint="",
    )

    def build(name: str, own: dict[str, Any]) -> Policy | Programmed:
        if name != plugin.name:
            return _built_in(name, own)
        return strategy_of_class(owner, cls, {key: value for key, value in own.items() if key in settings})

    return _assembled(StrategySpec(plugin.name, plugin=plugin).with_settings(settings), build)


def _assembled(spec: StrategySpec, build: Callable[[str, dict[str, Any]], Policy | Programmed]) -> Procedure:
    """Adds what any strategy can have to the one that `build` makes: blocks, guidance, an order, a twin and so on."""
    own: dict[str, Any] = {key: spec.settings[key] for key in spec.info.settings}
    common: dict[str, Any] = {key: value for key, value in spec.settings.items() if key in COMMON}
    if "cfg" in common:
        common["guidance"] = common.pop("cfg")
    if "cache" in common:
        common["cache"], common["refresh"] = read_cache(common["cache"])
    if spec.name == BEST_OF:
        return BestOf(Policy(ByConfidence(), **common), **own)
    built = build(spec.name, own)
    strategy = replace(policy_of(built), **common)
    if isinstance(built, Programmed):
        return replace(built, policy=strategy)
    if spec.order and ON in spec.settings:
        strategy = replace(strategy, order=policy_of(build(spec.order.name, spec.order.settings)).order)
    return Twin(strategy) if spec.is_twin else strategy


def _built_in(name: str, settings: dict[str, Any]) -> Policy | Programmed:
    declared = STRATEGIES[name]
    built = (declared.build or ByConfidence)(**({} if declared.sampler else settings))
    if isinstance(built, Sampler):
        return strategy_of_class(UsersClass(name), type(built), settings)
    if isinstance(built, Rule):
        return Policy(ByConfidence(), built)
    return Policy(built) if isinstance(built, Order) else built
