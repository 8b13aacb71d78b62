"""How the figures that are being drawn look: their width, an author's names, and each strategy's colour and marker."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from care_eval.report.latex import PAGE_INCHES
from care_eval.report.names import Names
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
    #: In the place of a figure's own, where it can show any.
    metrics: tuple[str, ...] = ()
    #: Each strategy's place among the colours. One that is met later gets the next.
    places: dict[str, int] = field(default_factory=dict)

    def style(self, strategy: str) -> dict[str, Any]:
        place = self.places.setdefault(parse_strategy(strategy).stored.text, len(self.places))
        return {"color": _COLOURS[place % len(_COLOURS)], "marker": _MARKERS[place % len(_MARKERS)]}


def places_of(strategies: Iterable[str]) -> dict[str, int]:
    """Of all of a study's, so that each looks the same in every figure. `none` is always the first."""
    ranked = sorted({BASELINE, *(parse_strategy(text).stored.text for text in strategies)}, key=strategy_rank)
    return {strategy: place for place, strategy in enumerate(ranked)}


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
