"""How a paper shows things: its names for strategies and columns, and a figure's width, colours and markers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from care_eval.analysis.groups import higher_is_better
from care_eval.study.declarations.metric import metric_named
from care_eval.study.exhibits import PAGE_INCHES, Cost
from care_eval.study.strategies import BASELINE, STRATEGIES, TWIN, parse_strategy, strategy_rank

Names = Mapping[str, str]

# Any other built-in strategy is its name with spaces.
_STRATEGIES = {
    **{"none": "No remasking", "random": "Random remasking", "conf_entropy": "Confidence × entropy"},
    **{"maskgit": "MaskGIT", "entropy": "Entropy order", "entropy_top_p": "Entropy order, nucleus", "core": "CoRe"},
    **{f"remdm_{kind}": f"ReMDM-{kind}" for kind in ("cap", "rescale", "conf", "loop")},
    **{name: name.upper() for name in ("rcr", "p2", "t2m", "wino", "klass", "dus", "sdar", "bd3lm")},
    **{"eb_sampler": "EB-Sampler", "llada2": "LLaDA2.0", "llada2_edit": "LLaDA2.1", "fast_dllm_v2": "Fast-dLLM v2"},
    "human": "Human",
}
_COLUMNS = {
    **{"nfe": "NFE", "nfe_min": "Least NFE", "nfe_max": "Most NFE", "flops": "FLOPs", "unmask_temp": "Unmask temp."},
    **{"se": "SE", "df": "df", "df_residual": "Residual df", "t": "t", "p": "p", "F": "F", "k": "k", "n": "Samples"},
    **{"p_holm": "p (Holm)", "p_repeated": "p (repeated)", "eta2": "η²", "partial_eta2": "Partial η²"},
    **{"ci_low": "95% low", "ci_high": "95% high", "two_se": "Two-SE rule", "unit": "Paired by", "level": "Compute"},
    **{"baseline_mean": "Baseline", "size": "Size of gap", "pass_at_1": "Pass@1", "y_max": "Best score"},
    **{"seconds_low": "95% low", "seconds_high": "95% high", "notes": "Note", "gen_ppl": "Perplexity"},
    **{"none_mauve": "Baseline MAUVE", "none_ppl": "Baseline perplexity", "acceptance": "Accepted"},
    **{"ppl_distance": "Log PPL distance", "none_nfe": "Baseline NFE", "free_at": "Baseline gets the gain at"},
    "rival_vote": "Unbeaten vote",
    "pass_at_k": "pass@k",
}
_WORDS = {
    **{"nfe": "NFE", "flops": "FLOPs", "mauve": "MAUVE", "ppl": "PPL", "se": "SE", "ci": "interval", "temp": "temp."},
    **{"a": "A", "b": "B", "bleu": "BLEU"},
}
_IN_PROSE = {"unmask_temp": "unmasking temperature", "token_temp": "token temperature"}
STRATEGY_COLUMNS = ("strategy", "a", "b", "baseline", "method")
# Okabe and Ito's colours, then Tol's, with neighbours that differ in lightness. Markers tell all apart in grey.
_COLOURS = (
    *("#0072B2", "#E69F00", "#332288", "#CC79A7", "#009E73", "#D55E00", "#56B4E9"),
    *("#117733", "#999933", "#882255", "#44AA99", "#661100", "#AA4499"),
)
# One more than the colours, so that no pair comes twice in 182 strategies.
_MARKERS = "os^DvPX<>ph*dH"


def strategy_name(text: str, names: Names | None = None) -> str:
    """An author's name for just these settings comes first, and then one for the method."""
    names, strategy = names or {}, parse_strategy(text)
    base = strategy.name
    if text in names:
        return names[text]
    if strategy.is_twin:
        return f"Twin of {strategy_name(text.removeprefix(TWIN), names)}"
    own = base.removeprefix("pb_").replace("_", " ").capitalize() if base in STRATEGIES else base
    name = names.get(base, _STRATEGIES.get(base, own))
    if strategy.order and strategy.method in names:
        name = names[strategy.method]
        text = replace(strategy, written=tuple(item for item in strategy.written if item[0] != "on")).text
    settings = text.partition(":")[2].replace("=true", "").replace("_", " ").replace("=", " ").replace(",", ", ")
    return f"{name} ({settings})" if settings else name


def column_title(column: str, names: Names | None = None) -> str:
    metric = metric_named(column)
    label = (metric.short_label or metric.label) if metric.label != column else ""
    words = " ".join(_WORDS.get(word, word) for word in column.split("_"))
    return (names or {}).get(column) or _COLUMNS.get(column) or label or words[:1].upper() + words[1:]


def heading_of(column: str, names: Names | None = None) -> str:
    """The column's title, with an arrow that points to the better side."""
    known = column not in _COLUMNS or metric_named(column).label != column
    higher = higher_is_better(column) if known and not column.endswith(("_se", "_gap")) else None
    return column_title(column, names) + {True: " ↑", False: " ↓", None: ""}[higher]


def value_name(column: str, value: str, names: Names | None = None) -> str:
    """What stands in a table's cell in the place of a code name."""
    if column in STRATEGY_COLUMNS:
        return strategy_name(value, names)
    if column == "metric":
        return heading_of(value, names)
    return in_prose(value) if column == "effect" else (names or {}).get(value, value)


def in_prose(text: str) -> str:
    return re.sub(rf"\b({'|'.join(_IN_PROSE)})\b", lambda found: _IN_PROSE[found[0]], text)


@dataclass(frozen=True)
class Look:
    """What the figures that are being drawn have in common."""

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
