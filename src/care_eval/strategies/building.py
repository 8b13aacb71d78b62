"""From a strategy's declaration and settings to what the loop runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from care_eval.decoding.orders import Order
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.remasking import Rule
from care_eval.errors import UserError
from care_eval.extensions import RemaskingStrategy, Sampler, UnmaskingOrder
from care_eval.plugins.definitions import refuse_common_settings
from care_eval.plugins.loading import UsersClass
from care_eval.plugins.strategy_calls import load_strategy, strategy_of_class
from care_eval.study.declarations.strategy import COMMON, StrategyPlugin, Value
from care_eval.study.feeding import read_cache
from care_eval.study.strategies import BEST_OF, ON, STRATEGIES, StrategySpec


def procedure_of(strategy: StrategySpec) -> Procedure:
    parts = strategy.plugin.parts if strategy.plugin else []
    for part in parts:
        refuse_common_settings(f"{part.class_name} in {part.source}", part.defaults)

    def build(name: str, own: dict[str, Any]) -> Procedure:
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

    def build(name: str, own: dict[str, Any]) -> Procedure:
        if name != plugin.name:
            return _built_in(name, own)
        return strategy_of_class(owner, cls, {key: value for key, value in own.items() if key in settings})

    return _assembled(StrategySpec(plugin.name, plugin=plugin).with_settings(settings), build)


def _assembled(spec: StrategySpec, build: Callable[[str, dict[str, Any]], Procedure]) -> Procedure:
    """Adds what any strategy can have to the one that `build` makes: blocks, guidance, an order, a twin and so on."""
    own: dict[str, Any] = {key: spec.settings[key] for key in spec.info.settings}
    common: dict[str, Any] = {key: value for key, value in spec.settings.items() if key in COMMON}
    if "cache" in common:
        common["cache"], common["refresh"] = read_cache(common["cache"])
    if spec.name == BEST_OF:
        return Procedure(tries=own["k"], **common)
    if spec.order and ON in spec.settings:
        common["order"] = build(spec.order.name, spec.order.settings).order
    return replace(build(spec.name, own), is_twin=spec.is_twin, **common)


def _built_in(name: str, settings: dict[str, Any]) -> Procedure:
    declared = STRATEGIES[name]
    built = (declared.build or Procedure)(**({} if declared.sampler else settings))
    if isinstance(built, Sampler):
        return strategy_of_class(UsersClass(name), type(built), settings)
    if isinstance(built, Rule):
        return Procedure(rule=built)
    return Procedure(built) if isinstance(built, Order) else built
