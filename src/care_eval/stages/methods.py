"""From a strategy's name to something that decodes."""

from care_eval.decoding.methods import Method
from care_eval.decoding.strategies import assemble, build_strategy
from care_eval.plugins.strategies import load_strategy
from care_eval.study.specs import StrategyPlugin
from care_eval.study.strategies import parse_strategy


def method_of(text: str, plugin: StrategyPlugin | None = None) -> Method:
    if plugin is None:
        name, settings = parse_strategy(text)
        return build_strategy(name, **settings)
    name, settings = parse_strategy(text, {plugin.name: plugin.info})
    return assemble(name, settings, lambda _, own: load_strategy(plugin, own))
