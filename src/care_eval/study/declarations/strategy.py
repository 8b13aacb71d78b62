"""What is declared of a strategy. That is in `strategies/declarations.py`, in a protocol's, or in a plug-in."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from fractions import Fraction
from typing import Any, NamedTuple

from care_eval.deferred import Function
from care_eval.errors import UserError
from care_eval.study.fields import Spec, unless_set

Value = bool | int | float | str


class NoiseLaw(StrEnum):
    """What `unmask_temp` does to an order. An equal level is equal noise only under one law."""

    #: That of `none`.
    CONFIDENCE = "noise on confidence"
    ENTROPY = "noise on entropy"
    MARGIN = "noise on the margin"
    POSITION = "noise on the position"
    LOG_PROBABILITY = "noise on log probability"
    RANDOM = "a random order at any unmask_temp"
    DEAF = "no noise from unmask_temp"


@dataclass(frozen=True)
class Setting:
    default: Value
    above: float = -math.inf
    at_most: float = math.inf
    at_least: float = -math.inf
    below: float = math.inf
    whole: bool = False
    #: The words that it can be, if it is a word and not any will do.
    choices: tuple[str, ...] = ()
    #: The manual's list of strategies shows this.
    meaning: str = field(default="", compare=False)

    def read(self, written: str, key: str, strategy: str) -> Value:
        """Gives what was written for it, in the type of its default."""
        refusal = f"In '{strategy}', {key}"
        if isinstance(self.default, bool):
            if written.lower() not in ("true", "false", "1", "0"):
                raise UserError(f"{refusal} must be true or false.")
            return written.lower() in ("true", "1")
        if isinstance(self.default, str):
            if not re.fullmatch(r"[\w.+-]+", written, re.ASCII) or (self.choices and written not in self.choices):
                raise UserError(f"{refusal} must be {self.bounds}.")
            return written
        try:
            # Adding 0.0 turns -0.0 into 0.0.
            number = float(written) + 0.0
        except ValueError:
            raise UserError(f"{refusal} needs a number, as in {key}={self.default}.") from None
        within = self.above < number < self.below and self.at_least <= number <= self.at_most
        if not within or (self.whole and not number.is_integer()):
            raise UserError(f"{refusal} must be {self.bounds}.")
        return int(number) if isinstance(self.default, int) and number.is_integer() else number

    @property
    def bounds(self) -> str:
        if isinstance(self.default, str):
            return " or ".join(self.choices) or "one word"
        limits = {"above": self.above, "at least": self.at_least, "at most": self.at_most, "below": self.below}
        stated = " and ".join(f"{words} {limit}" for words, limit in limits.items() if math.isfinite(limit))
        return f"a whole number, {stated}" if self.whole else stated or "finite"


class Dial(NamedTuple):
    """The one setting that trades cost for quality, and the range in which a budget may set it.

    Ends that are both an `int` allow only whole numbers.
    """

    setting: str
    low: int | float
    high: int | float


class Use(NamedTuple):
    """How a cell runs its strategy. The steps are left out, so that a budget has the version of its cell."""

    settings: Mapping[str, Value]
    token_temp: float
    length: int
    #: The size of the model's own blocks; 0 where it has none.
    model_block: int
    unmask_temp: float

    @property
    def samples_tokens(self) -> bool:
        return self.token_temp > 0

    @property
    def has_blocks(self) -> bool:
        return int(self.settings.get("block", self.length)) < self.length

    @property
    def rounds_at_random(self) -> bool:
        """Whether its `fraction` of a whole block is less than a token."""
        fraction, block = float(self.settings.get("fraction", 0)), int(self.settings.get("block", 0))
        size = (block or self.model_block) if self.model_block else min(block or self.length, self.length)
        return 0 < Fraction(str(fraction)) * size < 1

    @property
    def has_nucleus(self) -> bool:
        return float(self.settings["top_p"]) < 1


class Correction(NamedTuple):
    """Raises the version, and so the key, of only the cells that it reaches."""

    reaches: Callable[[Use], bool]
    #: What the version before it did wrong.
    fault: str
    #: Whether the strategy's twin changes too.
    twin: bool = False


#: Of the protocol's rules, and of a plug-in's.
SHORT_BLOCKS = Correction(lambda use: use.rounds_at_random, "remasked nothing in blocks this short", twin=True)


class Requests(NamedTuple):
    """What planning knows of a Sampler's requests: the names of the settings that decide them, where it has such."""

    #: The most canvases of a step.
    canvases: str = ""
    #: The layers whose attention it reads.
    attention: str = ""


@dataclass(frozen=True)
class Strategy:
    name: str
    summary: str
    settings: dict[str, Setting] = field(default_factory=dict)
    remasks: bool = False
    _: KW_ONLY
    #: From the settings to an Order, a Rule on the order of `none`, or the loop's pair of both. None is that order.
    build: Function | None = None
    #: Set for a Sampler, whose `build` is its class.
    sampler: Requests | None = None
    #: A published method names the paper that defines it.
    source: str = ""
    #: Whether its passes or its counts of visible tokens depend on what the model predicts.
    adaptive: bool = False
    #: None means that the steps are its dial.
    dial: Dial | None = None
    #: Whether it takes a step per token whatever the grid says, so that only its dial can meet a budget.
    own_pace: bool = False
    #: Whether its rule and its order are one, so that it cannot stand on another.
    own_order: bool = False
    #: Whether its order ranks each mask by its candidate alone, so that `ends_last` can put end tokens behind.
    can_defer_ends: bool = False
    #: Whether it is one of the protocol's rules, which have one schedule and one twin.
    protocol_rule: bool = False
    #: Whether its rule, if it has one, reads the predictions at visible tokens.
    reads_visible: bool = True
    #: Whether each of its passes has a shadow block, which costs rows and which not every model can run.
    reads_shadow: bool = False
    #: Whether it draws at temperatures of its own, which `token_temp` only multiplies. Its twin then keeps its order.
    own_temperatures: bool = False
    #: Whether it takes back tokens of earlier blocks.
    reopens_blocks: bool = False
    #: The same order without remasking, which its twin is set against.
    plain: str = "none"
    #: What `unmask_temp` does to its own order. A rule has the law of the order that it stands on.
    noise_law: NoiseLaw = NoiseLaw.CONFIDENCE
    #: What is wrong with settings that are each within their bounds, if anything.
    conflict: Callable[[Mapping[str, Value]], str] = lambda settings: ""
    #: Add at the end and change none: a cell is named by how many reached it. tests/test_golden.py says when.
    corrections: tuple[Correction, ...] = ()


#: Any strategy can have these. Each is off by default, and then in no key.
COMMON = {
    "block": Setting(0, at_least=0, at_most=10**6, whole=True, meaning="decodes in blocks of this many tokens"),
    "cfg": Setting(0.0, at_least=0, meaning="the strength of classifier-free guidance, which doubles the passes"),
    "untempered": Setting(False, meaning="judges a candidate by its probability before token_temp and top_p"),
    "ends_last": Setting(False, meaning="commits end tokens after all others"),
    "cache": Setting("", meaning="prefix, dual or dkv: keeps attention's keys and values within a block"),
    "stop_at_end": Setting(False, meaning="stops after the first block that holds an end token"),
}


_NOISE_IN_UNITS = Correction(lambda use: use.unmask_temp > 0, "added the noise to its score, in that score's units")
_FREE_PRODUCTS = Correction(lambda use: True, "left its own matrix products out of its FLOPs")


class StrategyPlugin(Spec):
    name: str
    class_name: str
    #: Whether it is a RemaskingStrategy, and whether a Sampler. If neither, it is an UnmaskingOrder.
    remasks: bool
    is_sampler: bool = unless_set(False)
    defaults: dict[str, Value]
    #: The settings from a second parent. Cells were stored without them, so a key has only those that are changed.
    mixed_in: tuple[str, ...] = unless_set(())
    dial: Dial | None = unless_set(None)
    #: Whether it is an order whose code never calls `best`, which alone hears unmask_temp.
    ignores_noise: bool = unless_set(False)
    #: Whether its code names a matrix product or a network.
    multiplies: bool = unless_set(False)
    source: str
    #: Set for an installed plug-in, which is imported by this name.
    module: str | None = None
    #: The files besides its own that the fingerprint covers.
    files: tuple[str, ...] = ()
    fingerprint: str
    #: The fingerprint of its code, where its cells are stored under another.
    code: str | None = None
    #: If a cell's rule stands on the order of another plug-in, this is that one.
    under: "StrategyPlugin | None" = unless_set(None)

    @property
    def parts(self) -> list["StrategyPlugin"]:
        return [self] if self.under is None else [self.model_copy(update={"under": None}), self.under]

    @property
    def info(self) -> Strategy:
        settings = {key: Setting(value) for key, value in self.defaults.items()}
        for share in settings.keys() & {"fraction", "warmup"} if self.remasks else ():
            settings[share] = Setting(self.defaults[share], at_least=0, at_most=1)
        kind: dict[str, Any] = {"adaptive": True, "can_defer_ends": True, "dial": self.dial}
        if self.remasks:
            kind["corrections"] = (SHORT_BLOCKS,)
        if self.is_sampler:
            settings["patience"] = Setting(self.defaults.get("patience", 1), above=0)
            settings["attention_layers"] = Setting(self.defaults.get("attention_layers", 0), at_least=0, whole=True)
            kind["sampler"] = Requests(attention="attention_layers")
        if self.ignores_noise:
            kind["noise_law"] = NoiseLaw.DEAF
        elif not self.remasks and not self.is_sampler:
            kind["corrections"] = (_NOISE_IN_UNITS,)
        if self.multiplies and not self.is_sampler:
            kind["corrections"] = (*kind.get("corrections", ()), _FREE_PRODUCTS)
        return Strategy(self.name, f"{self.class_name} in {self.source}", settings, self.remasks, **kind)
