"""The built-in strategies, each an order and perhaps a remasking rule."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from care_eval.decoding import orders, remasking
from care_eval.decoding.loop import Strategy
from care_eval.decoding.methods import BestOf, Method, Twin
from care_eval.errors import UserError, unknown_name
from care_eval.protocols.parallelbench import methods as parallelbench
from care_eval.strategies import adaptive, remdm, reranking, revision

ORDERS: dict[str, orders.Order] = {
    "none": orders.ByConfidence(),
    "origin": orders.Independently(),
    "maskgit": orders.ByConfidence(orders.dream_count),
    "entropy": orders.ByEntropy(orders.dream_count),
    "random_order": orders.AtRandom(),
    "left_to_right": orders.LeftToRight(),
    "autoregressive": orders.NextToken(),
    "ancestral": remdm.Ancestral(),
    "margin": orders.ByMargin(),
    "threshold": adaptive.AboveThreshold(),
    "factor": adaptive.WithinFactor(),
    "eb_sampler": adaptive.EntropyBounded(),
    "klass": adaptive.Stable(),
    "dus": orders.Dilated(),
}

#: Each goes with the order of `none`.
RULES: dict[str, Callable[..., remasking.Rule]] = {
    "random": remasking.Random,
    "high_entropy": remasking.HighEntropy,
    "low_confidence": remasking.LowConfidence,
    "conf_entropy": remasking.ConfEntropy,
    "agreement": remasking.Agreement,
    "running_confidence": remasking.RunningConfidence,
    "t2m": revision.TokenToMask,
    "core": revision.ContextRobust,
}


def _remdm(kind: Callable[..., remdm.Schedule]) -> Callable[..., Strategy]:
    def build(top_p: float = 1, **settings: float) -> Strategy:
        schedule = kind(**settings)
        return Strategy(remdm.Ancestral(schedule=schedule, top_p=top_p), remdm.Forget(schedule))

    return build


_PAIRS: dict[str, Callable[..., Strategy]] = {
    "remdm_cap": _remdm(remdm.Capped),
    "remdm_rescale": _remdm(remdm.Rescaled),
    "remdm_loop": _remdm(remdm.Looped),
    "remdm_conf": lambda **settings: Strategy(remdm.Ancestral(**settings), remdm.ForgetUnconfident()),
    "rcr": lambda **settings: Strategy(reranking.StoredConfidence(**settings), reranking.Outranked()),
    "p2": lambda **settings: Strategy(reranking.SelfPlanning(**settings), reranking.Outranked()),
    **parallelbench.METHODS,
}


def build_strategy(name: str, /, **settings: Any) -> Method:
    """A built-in strategy, given all of its settings."""
    return assemble(name, settings, _built_in)


def assemble(name: str, settings: dict[str, Any], build: Callable[[str, dict[str, Any]], Strategy]) -> Method:
    """Add what any strategy can have to the one that `build` makes: blocks, guidance, untempered confidence, a twin."""
    own = dict(settings)
    common = {"block": own.pop("block", 0), "guidance": own.pop("cfg", 0), "untempered": own.pop("untempered", False)}
    if name == "best_of":
        return BestOf(Strategy(ORDERS["none"], **common), **own)
    strategy = replace(build(name.removeprefix("twin:"), own), **common)
    return Twin(strategy) if name.startswith("twin:") else strategy


def _built_in(name: str, settings: dict[str, Any]) -> Strategy:
    try:
        if name in RULES:
            return Strategy(ORDERS["none"], RULES[name](**settings))
        if name in ORDERS:
            return Strategy(replace(ORDERS[name], **settings))
        if name in _PAIRS:
            return _PAIRS[name](**settings)
    except TypeError:
        raise UserError(f"Strategy {name!r} cannot have just the settings {sorted(settings)}.") from None
    raise unknown_name("strategy", name, [*ORDERS, *RULES, *_PAIRS])
