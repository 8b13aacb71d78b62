"""ParallelBench's methods, where they differ from ours."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from care_eval.decoding import orders
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.step import Step
from care_eval.strategies.adaptive import AboveThreshold, WithinFactor


def early_count(step: Step) -> Tensor:
    """The masks spread evenly, with the remainder on the first steps, where the protocol has it on the last."""
    return -(-step.masked.sum(dim=1) // step.steps_left)


def _top_k(order: Callable[[orders.CommitCount], orders.Order], dream_counts: bool = False) -> Procedure:
    return Procedure(order(orders.dream_count if dream_counts else early_count))


random = partial(_top_k, orders.AtRandom)
left_to_right = partial(_top_k, orders.LeftToRight)
confidence_topk = partial(_top_k, orders.ByConfidence)
topk_margin = partial(_top_k, orders.ByMargin)
entropy_topk = partial(_top_k, orders.ByEntropy)


def confidence_threshold(alg_threshold: float) -> Procedure:
    return Procedure(AboveThreshold(tau=alg_threshold))


def confidence_factor(alg_factor: float) -> Procedure:
    return Procedure(WithinFactor(f=alg_factor))
