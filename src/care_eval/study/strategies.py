"""Strategy names and the settings written into them, as in `high_entropy:fraction=0.05`."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping
from itertools import product
from types import MappingProxyType

from care_eval.errors import UserError, unknown_name
from care_eval.study.declarations import declared
from care_eval.study.declarations.strategy import COMMON, Setting, Strategy, Value
from care_eval.study.feeding import CACHE, settled

BASELINE = "none"
#: The paper's main remasking strategy.
HEADLINE = "high_entropy"
#: The one strategy of an autoregressive model, and of no other.
AUTOREGRESSIVE = "autoregressive"
TWIN, BEST_OF = "twin:", "best_of"
#: The reference comes last, after the protocols' own too.
STRATEGIES = {each.name: each for each in sorted(declared(Strategy), key=lambda each: each.name == AUTOREGRESSIVE)}
#: What each of them remasks.
PROTOCOL_RULES = {
    name: each.summary.partition("remasks ")[2] for name, each in STRATEGIES.items() if each.protocol_rule
}
#: Among a rule's settings, the name of the order that it stands on, and how the keys of that order's own begin.
ON = "on."
MAX_SWEPT = 1000
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"

Catalogue = Mapping[str, Strategy]
_NO_PLUGINS: Catalogue = MappingProxyType({})


def base_name(text: str) -> str:
    """Without settings, and without `twin:`."""
    return _split(text)[1]


def is_twin(text: str) -> bool:
    return bool(_split(text)[0])


def reads_shadow(text: str) -> bool:
    return base_name(text) in STRATEGIES and strategy_info(text).reads_shadow


def has_adaptive_order(text: str) -> bool:
    """Whether a built-in order, its own or the one that it stands on, commits as many masks as the model allows."""
    info = STRATEGIES.get(base_name(order_of(text) or text))
    return info is not None and info.adaptive and (info.own_order or not info.remasks)


def strategy_info(text: str, plugins: Catalogue = _NO_PLUGINS) -> Strategy:
    """Of the strategy itself, or of the one that a twin controls for."""
    name, known = base_name(text), {**STRATEGIES, **plugins}
    if name not in known:
        advice = "Choose one from `care-eval list`, or give its file as a plug-in."
        if "=" in name:
            advice = 'Write it as in "random:fraction=0.1,block=8": with a colon, and in YAML within quotes.'
        raise unknown_name("strategy", name, known, "Write twin:high_entropy." if name == "twin" else advice)
    return known[name]


def parse_strategy(text: str, plugins: Catalogue = _NO_PLUGINS) -> tuple[str, dict[str, Value]]:
    """The name and all of its own settings, defaults included. The common ones are there only if in use."""
    prefix, name, written = _split(text)
    info = strategy_info(text, plugins)
    if prefix and not info.remasks:
        raise UserError(f"{name} never remasks, so it is its own twin. Remove {text!r}.")
    common = {key: each for key, each in COMMON.items() if key not in info.settings and name != AUTOREGRESSIVE}
    allowed = info.settings | common
    given: dict[str, Value] = {}
    items = _items(written, name)
    for key, value in items:
        if [each for each, _ in items].count(key) > 1:
            raise UserError(f"{text!r} sets {key} twice. Keep one.")
        if key in allowed:
            given[key] = _value(text, key, value, allowed[key])
        elif not f"{key}.".startswith(ON):
            raise unknown_name(f"setting of {name}", key, [*allowed, *["on"] * info.remasks])
    settings = {key: given.get(key, setting.default) for key, setting in info.settings.items()}
    if conflict := info.conflict(settings):
        raise UserError(f"In {text!r}, {conflict}.")
    settings |= {} if "on" in allowed else _order_settings(text, info, settings, plugins)
    if given.get("ends_last") and not strategy_info(order_of(text) or text, plugins).can_defer_ends:
        raise UserError(f"In {text!r}, the order does not rank candidates by a score, so it cannot take ends_last.")
    given = settled(text, info, {key: given[key] for key in common if key in given})
    return prefix + name, settings | {key: given[key] for key in common if given.get(key)}


def common_settings(text: str) -> dict[str, str]:
    """Of a canonical strategy, as they are written."""
    items = _items(_split(text)[2])
    # A plug-in may have a `cache` of its own.
    return {key: value for key, value in items if key in COMMON and (key != "cache" or CACHE.fullmatch(value))}


def order_of(text: str) -> str:
    """The order that `on` names, as a strategy with its own settings. Empty if there is none."""
    items = _items(_split(text)[2])
    own = ",".join(f"{key.removeprefix(ON)}={value}" for key, value in items if key.startswith(ON))
    return f"{dict(items).get('on', '')}:{own}".removesuffix(":")


def _order_settings(text: str, rule: Strategy, own: Mapping[str, Value], plugins: Catalogue) -> dict[str, Value]:
    if not any(f"{key}.".startswith(ON) for key, _ in _items(_split(text)[2])):
        return {}
    order = order_of(text)
    if not base_name(order):
        raise UserError(f"{text!r} names no order. Add one, as in on=threshold.")
    if not rule.remasks or rule.own_order:
        why = "decides its commits and its remasks together" if rule.remasks else "never remasks"
        raise UserError(f"{rule.name} {why}, so it is its own order and cannot stand on another. Remove `on`.")
    name, settings = parse_strategy(order, plugins)
    if strategy_info(order, plugins).remasks or name in (BEST_OF, AUTOREGRESSIVE):
        raise UserError(f"In {text!r}, {name} is no order. Name one that never remasks, such as threshold or margin.")
    if order == rule.plain:
        return {}
    if name == rule.plain or settings.keys() - strategy_info(order, plugins).settings.keys():
        raise UserError(f"In {text!r}, that setting is {rule.name}'s own. Write it without `{ON}`.")
    if rule.plain != BASELINE and (
        shared := [k for k, s in STRATEGIES[rule.plain].settings.items() if own[k] != s.default]
    ):
        raise UserError(f"In {text!r}, {shared[0]} belongs to {rule.plain}, which {name} replaces. Remove it.")
    if is_twin(text):
        raise UserError(f"{text!r} has no twin: only a rule's own order can be made to follow its counts.")
    return {ON: name} | {ON + key: value for key, value in settings.items()}


def method_name(text: str) -> str:
    """What a strategy's variants have in common, and tuning chooses one for: all but the settings."""
    prefix, name, _ = _split(text)
    return prefix + name + f":on={base_name(order_of(text))}" * bool(base_name(order_of(text)))


def swept(text: str) -> list[str]:
    """Each combination of the values that slashes divide, as in `random:fraction=0.1/0.2`."""
    prefix, name, written = _split(text)
    if "/" not in written:
        return [text]
    options = [[f"{key}={each}" for each in value.split("/")] for key, value in _items(written, name)]
    if (size := math.prod(map(len, options))) > MAX_SWEPT:
        raise UserError(f"The sweep of {name} has {size:,} settings, past the limit of {MAX_SWEPT:,}. Drop values.")
    return [f"{prefix}{name}:{','.join(items)}" for items in product(*options)]


def with_settings(text: str, settings: Mapping[str, Value]) -> str:
    """With those of the settings that it does not set itself."""
    prefix, name, written = _split(text)
    added = [f"{key}={value}" for key, value in settings.items() if key not in dict(_items(written))]
    return f"{prefix}{name}:{','.join(filter(None, [written, *added]))}" if added and name != AUTOREGRESSIVE else text


def baseline_among(strategies: Iterable[str]) -> str | None:
    """`none`, with the common settings that all the others have too, such as a recipe's blocks."""
    settings = {text: set(_items(_split(text)[2])) for text in strategies}
    plain = (text for text in settings if base_name(text) == BASELINE)
    return next((text for text in plain if all(settings[text] <= each for each in settings.values())), None)


def written_value(text: str, key: str) -> Value:
    """One setting of a built-in strategy, whatever order it stands on."""
    setting = STRATEGIES[base_name(text)].settings[key]
    return _value(text, key, dict(_items(_split(text)[2])).get(key, str(setting.default)), setting)


def canonical_strategy(text: str, plugins: Catalogue = _NO_PLUGINS) -> str:
    """One spelling per strategy, with defaults left out, so that equal settings are one cell."""
    name, settings = parse_strategy(text, plugins)
    defaults = {key: setting.default for key, setting in strategy_info(text, plugins).settings.items()}
    if ON in settings:
        defaults |= {ON + key: each.default for key, each in strategy_info(str(settings[ON]), plugins).settings.items()}
    changed = [str(settings.pop("k"))] if name == BEST_OF else []
    for key, value in settings.items():
        if key not in defaults or value != defaults[key]:
            written = value if isinstance(value, str) else str(value).lower().removesuffix(".0")
            changed.append(f"{key.removesuffix('.')}={written}")
    return f"{name}:{','.join(changed)}" if changed else name


def spelling_key(text: str) -> Hashable:
    """Equal for names that agree but for spaces, the order of their settings, and how numbers are written."""
    prefix, name, written = _split(text)
    items = (item.replace(" ", "").partition("=")[::2] for item in written.split(","))
    return prefix, name, frozenset((k, float(value) if re.fullmatch(_NUMBER, value) else value) for k, value in items)


def same_spelling(one: str, other: str) -> bool:
    return spelling_key(one) == spelling_key(other)


def shared_twin(text: str) -> str:
    """The name under which a canonical strategy is stored: the protocol's six rules have one schedule and one twin."""
    prefix, name, written = _split(text)
    return f"{TWIN}{HEADLINE}:{written}".rstrip(":") if prefix and name in PROTOCOL_RULES else text


def twin_of(text: str) -> str:
    return shared_twin(TWIN + text)


def without_remasking(text: str) -> str:
    """What a canonical strategy's twin is set against: the same order and common settings."""
    _, name, written = _split(text)
    plain = STRATEGIES[name].plain if name in STRATEGIES else BASELINE
    order, _, own = (order_of(text) or plain).partition(":")
    kept = common_settings(text).keys() | STRATEGIES[plain].settings
    shared = (item for item in written.split(",") if item.partition("=")[0] in kept)
    return f"{order}:{','.join(filter(None, [own, *shared]))}".rstrip(":")


def strategy_rank(text: str) -> tuple[bool, int, str]:
    """A sort key that puts strategies in the protocol's order, then unknown ones, then twins."""
    name = base_name(text)
    return is_twin(text), list(STRATEGIES).index(name) if name in STRATEGIES else len(STRATEGIES), text


def _split(text: str) -> tuple[str, str, str]:
    name, _, written = (part.strip() for part in text.partition(":"))
    if f"{name}:" != TWIN or not written:
        return "", name, written
    name, _, written = (part.strip() for part in written.partition(":"))
    return TWIN, name, written


def _items(written: str, name: str = "") -> list[tuple[str, str]]:
    items = (item if "=" in item or name != BEST_OF else f"k={item}" for item in written.split(",") if written)
    return [(key.strip(), value.strip()) for key, _, value in (item.partition("=") for item in items)]


def _value(text: str, key: str, value: str, setting: Setting) -> Value:
    def refuse(needed: str) -> UserError:
        return UserError(f"In {text!r}, {key} {needed}.")

    if isinstance(setting.default, bool):
        if value.lower() not in ("true", "false", "1", "0"):
            raise refuse("must be true or false")
        return value.lower() in ("true", "1")
    if isinstance(setting.default, str):
        if not re.fullmatch(r"[\w.+-]+", value, re.ASCII):
            raise refuse("must be one word")
        return value
    try:
        # Adding 0.0 turns -0.0 into 0.0.
        number = float(value) + 0.0
    except ValueError:
        raise refuse(f"needs a number, as in {key}={setting.default}") from None
    if not setting.admits(number) or not math.isfinite(number):
        raise refuse(f"must be {setting.bounds}")
    return int(number) if isinstance(setting.default, int) and number.is_integer() else number
