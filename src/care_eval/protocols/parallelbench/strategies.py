"""ParallelBench's methods as strategies. methods.py has their code."""

from typing import Any

from care_eval.study.declarations.strategy import Setting, Strategy


def _method(name: str, settings: dict[str, Setting], **others: Any) -> Strategy:
    build = f"protocols.parallelbench.methods:{name}"
    return Strategy(f"pb_{name}", f"ParallelBench's {name}", settings, build=build, **others)


STRATEGIES = (
    *(
        _method(
            name, {"dream_counts": Setting(False, meaning="whether a step commits as many tokens as Dream's would")}
        )
        for name in ("random", "left_to_right", "confidence_topk", "topk_margin", "entropy_topk")
    ),
    # Upstream's rules know no limit on steps, and one would pass for speed.
    _method(
        "confidence_threshold",
        {"alg_threshold": Setting(0.9, at_least=0, at_most=1, meaning="the confidence that a commit needs")},
        adaptive=True,
        own_pace=True,
    ),
    _method(
        "confidence_factor",
        {"alg_factor": Setting(1.0, above=0, meaning="as f of the strategy factor")},
        adaptive=True,
        own_pace=True,
    ),
)
