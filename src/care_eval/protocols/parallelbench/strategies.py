"""ParallelBench's methods as strategies. methods.py has their code."""

from typing import Any

from care_eval.deferred import Function, deferred_imports
from care_eval.study.declarations.strategy import Setting, Strategy

with deferred_imports():
    from care_eval.protocols.parallelbench import methods


def _method(name: str, build: Function, settings: dict[str, Setting], **others: Any) -> Strategy:
    return Strategy(f"pb_{name}", f"ParallelBench's {name}", settings, build=build, **others)


_FIXED_PACE = {"dream_counts": Setting(False, meaning="whether a step commits as many tokens as Dream's would")}
STRATEGIES = (
    _method("random", methods.random, _FIXED_PACE),
    _method("left_to_right", methods.left_to_right, _FIXED_PACE),
    _method("confidence_topk", methods.confidence_topk, _FIXED_PACE),
    _method("topk_margin", methods.topk_margin, _FIXED_PACE),
    _method("entropy_topk", methods.entropy_topk, _FIXED_PACE),
    # Upstream's rules know no limit on steps, and one would pass for speed.
    _method(
        "confidence_threshold",
        methods.confidence_threshold,
        {"alg_threshold": Setting(0.9, at_least=0, at_most=1, meaning="the confidence that a commit needs")},
        adaptive=True,
        own_pace=True,
    ),
    _method(
        "confidence_factor",
        methods.confidence_factor,
        {"alg_factor": Setting(1.0, above=0, meaning="as f of the strategy factor")},
        adaptive=True,
        own_pace=True,
    ),
)
