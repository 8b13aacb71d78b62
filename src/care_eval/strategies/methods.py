"""From a strategy's name to something that decodes."""

from care_eval.decoding.methods import Method
from care_eval.plugins.strategies import load_strategy
from care_eval.strategies.building import assemble, build_strategy
from care_eval.study.specs import StrategyPlugin, parse_with_plugin


def method_of(text: str, plugin: StrategyPlugin | None = None) -> Method:
    name, settings = parse_with_plugin(text, plugin)
    if plugin is None:
        return build_strategy(name, **settings)
    return assemble(name, settings, lambda _, own: load_strategy(plugin, own))
