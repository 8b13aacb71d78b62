"""A strategy as users write it, such as `high_entropy:fraction=0.05`: its one parser, and its settings' checks."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import product

from care_eval.errors import UserError, unknown_name
from care_eval.study.declarations import declared
from care_eval.study.declarations.strategy import COMMON, Dial, NoiseLaw, Strategy, StrategyPlugin, Value
from care_eval.study.feeding import with_implied_settings

BASELINE = "none"
#: The paper's main remasking strategy.
HEADLINE = "high_entropy"
#: The one strategy of an autoregressive model, and of no other.
AUTOREGRESSIVE = "autoregressive"
TWIN, BEST_OF = "twin:", "best_of"
#: The reference comes last, after the protocols' own too.
STRATEGIES = {each.name: each for each in sorted(declared(Strategy), key=lambda each: each.name == AUTOREGRESSIVE)}
PROTOCOL_RULES = [name for name, each in STRATEGIES.items() if each.protocol_rule]
#: Among a rule's settings, this key names the order that it stands on, and the keys of that order's own begin with it.
ON = "on."
MAX_SWEPT = 1000
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


@dataclass(frozen=True)
class StrategySpec:
    """Any text gives one, since a table may name a strategy whose plug-in is not at hand.

    `info` and `settings` need its declaration, and raise where that is unknown or a setting is wrong.
    """

    name: str
    #: Each setting's key and value, as they were written.
    written: tuple[tuple[str, str], ...] = ()
    is_twin: bool = False
    #: This declares the strategy, or the order that it stands on, or the one with the other under it.
    plugin: StrategyPlugin | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.text

    @cached_property
    def text(self) -> str:
        items = [f"{key}={value}" if value else key for key, value in self.written]
        if self.name == BEST_OF and items:
            items[0] = items[0].removeprefix("k=")
        return f"{self.title}:{','.join(items)}" if items else self.title

    @property
    def title(self) -> str:
        """The name, with `twin:` before a twin's."""
        return TWIN + self.name if self.is_twin else self.name

    @property
    def method(self) -> str:
        """What a strategy's variants have in common, and tuning chooses one for: all but the settings."""
        return f"{self.title}:on={self.order.name}" if self.order else self.title

    @cached_property
    def order(self) -> "StrategySpec | None":
        """The order that `on` names, with its own settings."""
        if not (name := dict(self.written).get("on")) or "on" in self._plugins_settings:
            return None
        own = tuple((key.removeprefix(ON), value) for key, value in self.written if key.startswith(ON))
        return StrategySpec(name, own, plugin=self.plugin)

    @property
    def common(self) -> dict[str, str]:
        """Picks the written settings that any strategy can have."""
        return {key: value for key, value in self.written if key in COMMON and key not in self._plugins_settings}

    @property
    def _plugins_settings(self) -> Mapping[str, Value]:
        """A stored cell's plug-in may have a setting of its own under a name that any strategy has now."""
        return self.plugin.defaults if self.plugin and self.plugin.name == self.name else {}

    @property
    def built_in(self) -> Strategy | None:
        return STRATEGIES.get(self.name)

    @cached_property
    def info(self) -> Strategy:
        """The declaration of the strategy itself, or of the one that a twin controls for."""
        for part in self.plugin.parts if self.plugin else ():
            if part.name == self.name:
                return part.info
        if self.built_in is None:
            raise _unknown(self.name, STRATEGIES)
        return self.built_in

    @cached_property
    def settings(self) -> dict[str, Value]:
        """All of its own, defaults included, and then its order's. The common ones are there only if in use."""
        return _checked_settings(self)

    @property
    def dial(self) -> Dial | None:
        """Its own, or else that of the order that it stands on, as `on.tau`. None means that the steps are its dial."""
        if self.info.dial or ON not in self.settings or not self.order:
            return self.info.dial
        dial = self.order.info.dial
        return dial and dial._replace(setting=ON + dial.setting)

    @property
    def open_dial(self) -> Dial | None:
        """Its dial, unless the name sets it. A budget is met by searching this, and otherwise the steps."""
        return self.dial if self.dial and self.dial.setting not in dict(self.written) else None

    @property
    def remasks(self) -> bool:
        return self.info.remasks and not self.is_twin

    @property
    def is_adaptive(self) -> bool:
        """Whether its passes depend on what the model predicts."""
        return self.info.adaptive or bool(self.order and self.order.info.adaptive) or "stop_at_end" in self.common

    @property
    def has_adaptive_order(self) -> bool:
        """Whether a built-in order, its own or the one that it stands on, commits as many masks as the model allows."""
        info = (self.order or self).built_in
        return info is not None and info.adaptive and not info.sampler and (info.own_order or not info.remasks)

    @property
    def noise_law(self) -> NoiseLaw:
        """What `unmask_temp` does to its order, in words. A plug-in that is not at hand is taken to use `best`."""
        if self.order:
            return self.order.noise_law
        if not self.built_in and not self.plugin:
            return NoiseLaw.CONFIDENCE
        info = self.info
        has_own_order = not info.remasks or info.own_temperatures or (info.own_order and not self.is_twin)
        return (info if has_own_order else STRATEGIES[info.plain]).noise_law

    @property
    def is_protocol_rule(self) -> bool:
        return self.name in PROTOCOL_RULES and not self.is_twin

    @property
    def stored(self) -> "StrategySpec":
        """What its cells are stored as: the protocol's six rules have one schedule, and so one twin."""
        return replace(self, name=HEADLINE) if self.is_twin and self.name in PROTOCOL_RULES else self

    @cached_property
    def at_steps(self) -> "StrategySpec":
        """As `stored`, and without a dial at its default, which says something only at a budget."""
        if self.dial is None:
            return self.stored
        return self.canonical({part.name: part for part in self.plugin.parts} if self.plugin else None)

    @property
    def twin(self) -> "StrategySpec":
        return replace(self, is_twin=True).stored

    @property
    def without_remasking(self) -> "StrategySpec":
        """What its twin is set against: the same order and common settings."""
        plain = STRATEGIES[self.built_in.plain if self.built_in else BASELINE]
        order = self.order or StrategySpec(plain.name)
        shared = tuple((key, value) for key, value in self.written if key in COMMON or key in plain.settings)
        return replace(order, written=order.written + shared)

    @property
    def spelling(self) -> Hashable:
        """Texts share this if they agree but for spaces, the order of their settings, and how numbers are written."""
        items = ((key.replace(" ", ""), value.replace(" ", "")) for key, value in self.written)
        return self.title, frozenset((k, float(value) if re.fullmatch(_NUMBER, value) else value) for k, value in items)

    def value_of(self, key: str) -> Value:
        """One setting of its own. Unlike `settings`, this does not need the declaration of its order."""
        setting = self.info.settings[key]
        return setting.read(dict(self.written).get(key, str(setting.default)), key, self.text)

    def with_settings(self, settings: Mapping[str, object]) -> "StrategySpec":
        return replace(self, written=self.written + tuple((key, str(value)) for key, value in settings.items()))

    def with_dial(self, value: Value) -> "StrategySpec":
        assert self.open_dial is not None
        return self.with_settings({self.open_dial.setting: _spelt(value)})

    def with_defaults(self, settings: Mapping[str, Value]) -> "StrategySpec":
        """Adds those of the settings that it does not set itself."""
        if self.name == AUTOREGRESSIVE:
            return self
        return self.with_settings({key: value for key, value in settings.items() if key not in dict(self.written)})

    def with_plugin(self, plugins: Mapping[str, StrategyPlugin]) -> "StrategySpec":
        """Attaches the plug-ins that it names, so that `info` and `settings` know them."""
        rule, order = plugins.get(self.name), plugins.get(self.order.name) if self.order else None
        if rule is None or order is None or "on" in rule.defaults:
            return replace(self, plugin=rule or order)
        return replace(self, plugin=rule.model_copy(update={"under": order}))

    def canonical(self, plugins: Mapping[str, StrategyPlugin] | None = None, keep_dial: bool = False) -> "StrategySpec":
        """Checks it, and gives its one spelling. Defaults are left out, so that equal settings are one cell.

        A budget needs `keep_dial`, since a dial that is written is not searched.
        """
        known = {*STRATEGIES, *(plugins or ())}
        if self.name not in known:
            raise _unknown(self.name, known)
        strategy = self.with_plugin(plugins or {})
        defaults = {key: setting.default for key, setting in strategy.info.settings.items()}
        if ON in strategy.settings and strategy.order:
            defaults |= {ON + key: setting.default for key, setting in strategy.order.info.settings.items()}
        if self.name == BEST_OF:
            del defaults["k"]
        if keep_dial and strategy.dial and not strategy.open_dial:
            del defaults[strategy.dial.setting]
        written = tuple(
            (key.removesuffix("."), _spelt(value))
            for key, value in strategy.settings.items()
            if key not in defaults or value != defaults[key]
        )
        return replace(strategy, written=written)


@lru_cache(maxsize=4096)
def parse_strategy(text: str) -> StrategySpec:
    name, _, rest = (part.strip() for part in text.partition(":"))
    if is_twin := f"{name}:" == TWIN and bool(rest):
        name, _, rest = (part.strip() for part in rest.partition(":"))
    written = []
    for item in rest.split(",") if rest else ():
        key, _, value = (item if "=" in item or name != BEST_OF else f"k={item}").partition("=")
        written.append((key.strip(), value.strip()))
    return StrategySpec(name, tuple(written), is_twin)


def swept(text: str) -> list[str]:
    """Each combination of the values that slashes divide, as in `random:fraction=0.1/0.2`."""
    strategy = parse_strategy(text)
    options = [[(key, each) for each in value.split("/")] for key, value in strategy.written]
    if (size := math.prod(map(len, options))) > MAX_SWEPT:
        raise UserError(
            f"The sweep of {strategy.name} has {size:,} settings, past the limit of {MAX_SWEPT:,}. Drop values."
        )
    return [replace(strategy, written=written).text for written in product(*options)] if size > 1 else [text]


def baseline_among(strategies: Iterable[str]) -> str | None:
    """`none`, with the common settings that all the others have too, such as a recipe's blocks."""
    parsed = {text: parse_strategy(text) for text in strategies}
    for text, strategy in parsed.items():
        if strategy.name == BASELINE and all({*strategy.written} <= {*other.written} for other in parsed.values()):
            return text
    return None


def strategy_rank(text: str) -> tuple[bool, int, str]:
    """A sort key that puts strategies in the protocol's order, then unknown ones, then twins."""
    strategy = parse_strategy(text)
    return strategy.is_twin, [*STRATEGIES, strategy.name].index(strategy.name), text


def _spelt(value: Value) -> str:
    return value if isinstance(value, str) else str(value).lower().removesuffix(".0")


def _unknown(name: str, known: Iterable[str]) -> UserError:
    advice = "Choose one from `care-eval list`, or give its file as a plug-in."
    if "=" in name:
        advice = 'Write it as in "random:fraction=0.1,block=8": with a colon, and in YAML within quotes.'
    return unknown_name("strategy", name, known, "Write twin:high_entropy." if name == "twin" else advice)


def _checked_settings(strategy: StrategySpec) -> dict[str, Value]:
    info, keys = strategy.info, [key for key, _ in strategy.written]
    if info.sampler and (strategy.is_twin or (strategy.order and "on" not in info.settings)):
        raise UserError(f"{info.name} is a whole sampler, so it has no twin and takes no `on`. Remove '{strategy}'.")
    if strategy.is_twin and not info.remasks:
        raise UserError(f"{info.name} never remasks, so it is its own twin. Remove '{strategy}'.")
    common = {key: each for key, each in COMMON.items() if key not in info.settings and info.name != AUTOREGRESSIVE}
    allowed = info.settings | common
    given: dict[str, Value] = {}
    for key, value in strategy.written:
        if keys.count(key) > 1:
            raise UserError(f"'{strategy}' sets {key} twice. Keep one.")
        if key in allowed:
            given[key] = allowed[key].read(value, key, strategy.text)
        elif not f"{key}.".startswith(ON):
            raise unknown_name(f"setting of {info.name}", key, [*allowed, "on"] if info.remasks else allowed)
    settings = {key: given.get(key, setting.default) for key, setting in info.settings.items()}
    if conflict := info.conflict(settings):
        raise UserError(f"In '{strategy}', {conflict}.")
    if "on" not in allowed and any(f"{key}.".startswith(ON) for key in keys):
        settings |= _order_settings(strategy, settings)
    if given.get("ends_last") and not (strategy.order or strategy).info.can_defer_ends:
        raise UserError(f"In '{strategy}', the order does not rank candidates by a score, so it cannot take ends_last.")
    given = with_implied_settings(strategy.text, info, {key: given[key] for key in common if key in given})
    return settings | {key: given[key] for key in common if given.get(key)}


def _order_settings(strategy: StrategySpec, own: Mapping[str, Value]) -> dict[str, Value]:
    rule, order = strategy.info, strategy.order
    if order is None:
        raise UserError(f"'{strategy}' names no order. Add one, as in on=threshold.")
    if not rule.remasks or rule.own_order:
        why = "decides its commits and its remasks together" if rule.remasks else "never remasks"
        raise UserError(f"{rule.name} {why}, so it is its own order and cannot stand on another. Remove `on`.")
    settings = order.settings
    if order.info.remasks or order.info.sampler or order.name in (BEST_OF, AUTOREGRESSIVE):
        raise UserError(
            f"In '{strategy}', {order.name} is no order. Name one that never remasks, such as threshold or margin."
        )
    if order.text == rule.plain:
        return {}
    if order.name == rule.plain or settings.keys() - order.info.settings.keys():
        raise UserError(f"In '{strategy}', that setting is {rule.name}'s own. Write it without `{ON}`.")
    for key, setting in STRATEGIES[rule.plain].settings.items():
        if own[key] != setting.default:
            raise UserError(f"In '{strategy}', {key} belongs to {rule.plain}, which {order.name} replaces. Remove it.")
    if strategy.is_twin:
        raise UserError(f"'{strategy}' has no twin: only a rule's own order can be made to follow its counts.")
    return {ON: order.name} | {ON + key: value for key, value in settings.items()}
