"""From a strategy's name to something that decodes."""

from typing import Any

from care_eval.decoding.loop import Policy
from care_eval.decoding.procedures import Procedure
from care_eval.errors import UserError
from care_eval.extensions import RemaskingStrategy, UnmaskingOrder
from care_eval.plugins.loading import NoFile
from care_eval.plugins.strategy_calls import load_strategy, strategy_of_class
from care_eval.strategies.building import assemble, built_in
from care_eval.study.declarations.strategy import RESERVED, Value
from care_eval.study.specs import StrategyPlugin, parse_with_plugin
from care_eval.study.strategies import base_name


def method_of(text: str, plugin: StrategyPlugin | None = None) -> Procedure:
    plugins = {part.name: part for part in plugin.parts} if plugin else {}
    base = base_name(text)

    def build(name: str, own: dict[str, Any]) -> Policy:
        if name not in plugins:
            return built_in(name, own)
        # Two plug-ins of one strategy must not draw the same numbers.
        return load_strategy(plugins[name], own, "plug-in order" if plugin and name != plugin.name else "plug-in")

    return assemble(*parse_with_plugin(text, plugin), build, plugins[base].defaults if base in plugins else ())


def method_of_class(cls: type, /, **settings: Value) -> Procedure:
    """For a class of this process, with the settings that its name could have as a plug-in's."""
    if not (isinstance(cls, type) and issubclass(cls, RemaskingStrategy | UnmaskingOrder)):
        raise UserError(f"{cls!r} is no strategy. Give a subclass of RemaskingStrategy or UnmaskingOrder, uncalled.")
    public = {key: getattr(cls, key) for key in dir(cls) if key[0] != "_" and key != "name"}
    defaults = {key: value for key, value in public.items() if isinstance(value, Value)}
    remasks, file = issubclass(cls, RemaskingStrategy), NoFile(cls.__name__)
    if taken := defaults.keys() & RESERVED:
        raise file.fault(f"has an attribute {taken.pop()}, which every strategy has. Rename it")
    plugin = StrategyPlugin(
        name=cls.__name__, class_name=cls.__name__, remasks=remasks, defaults=defaults, source="", fingerprint=""
    )
    written = ",".join(f"{key}={value}" for key, value in settings.items())
    name, checked = parse_with_plugin(f"{plugin.name}:{written}", plugin)
    given = {key: checked[key] for key in checked if key in settings or key not in defaults}

    def build(each: str, own: dict[str, Any]) -> Policy:
        return strategy_of_class(file, cls, own) if each == name else built_in(each, own)

    return assemble(name, given, build, defaults)
