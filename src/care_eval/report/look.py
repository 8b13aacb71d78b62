"""What the figures that are being drawn have in common: a width, names, and each method's colour and marker."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from care_eval.report.names import Names
from care_eval.study.exhibits import PAGE_INCHES, Cost
from care_eval.study.strategies import BASELINE, parse_strategy, strategy_rank

# Okabe and Ito's colours, then Tol's, with neighbours that differ in lightness. Markers tell all apart in grey.
_COLOURS = (
    *("#0072B2", "#E69F00", "#332288", "#CC79A7", "#009E73", "#D55E00", "#56B4E9"),
    *("#117733", "#999933", "#882255", "#44AA99", "#661100", "#AA4499"),
)
# One more than the colours, so that no pair comes twice in 182 strategies.
_MARKERS = "os^DvPX<>ph*dH"


@dataclass(frozen=True)
class Look:
    inches: float = PAGE_INCHES
    names: Names = field(default_factory=dict)
    #: They take the place of a figure's own metrics, if it can show any.
    metrics: tuple[str, ...] = ()
    #: It takes the place of the cost that a figure of curves would choose.
    cost: Cost | None = None
    #: The methods in the order of their colours, each with its strategies. One that is met later gets the next colour.
    places: dict[str, list[str]] = field(default_factory=dict)
    #: Whether the strategies are the winners of a tuning, each of which is shown as its method.
    tuned: bool = False
    #: The height that a figure may have. One that needs more is refused, or else `trims` its last settings off.
    tallest: float = math.inf
    trims: bool = False

    def shown_as(self, strategy: str) -> str:
        return parse_strategy(strategy).method if self.tuned else strategy

    def style(self, strategy: str) -> dict[str, Any]:
        """A method has one colour, and markers tell its settings apart. Its name alone gets the first marker."""
        spec = parse_strategy(self.shown_as(strategy)).stored
        variants = self.places.setdefault(spec.method, [])
        place = list(self.places).index(spec.method)
        marker = place + (variants.index(spec.text) if spec.text in variants else 0)
        return {"color": _COLOURS[place % len(_COLOURS)], "marker": _MARKERS[marker % len(_MARKERS)]}


def places_of(strategies: Iterable[str]) -> dict[str, list[str]]:
    """Give it all of a study's strategies, so that each looks the same in every figure. `none` is always the first."""
    places = defaultdict[str, list[str]](list, {BASELINE: []})
    for text in sorted({parse_strategy(text).stored.text for text in strategies}, key=strategy_rank):
        places[parse_strategy(text).method].append(text)
    return {method: places[method] for method in sorted(places, key=strategy_rank)}


_LOOK: ContextVar[Look] = ContextVar("look", default=Look(places=places_of(())))  # noqa: B039 - it is meant to be shared


def look() -> Look:
    return _LOOK.get()


@contextmanager
def looking(own: Look) -> Iterator[None]:
    token = _LOOK.set(own)
    try:
        yield
    finally:
        _LOOK.reset(token)
