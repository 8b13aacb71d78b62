"""What a model's family rules out, told before any weights are read."""

from care_eval.errors import UserError
from care_eval.study.declarations.family import traits_of
from care_eval.study.feeding import OWN_CACHE, SHIFTED_SHADOW
from care_eval.study.limit import Unit
from care_eval.study.specs import ModelSpec
from care_eval.study.strategies import StrategySpec


def require_whole_canvas(model: ModelSpec, strategy: StrategySpec) -> None:
    """For a text to continue. An answer ends at its end token under any model."""
    if model.is_packed and "stop_at_end" in strategy.common:
        raise UserError(
            f"{model.name} learned from packed documents, so its text goes on after an end token, and {strategy} "
            "would cut it short. Remove `stop_at_end`."
        )


def require_able(model: ModelSpec, strategy: StrategySpec, unit: Unit) -> None:
    family, traits = model.family, traits_of(model.family)
    reason = "a soft mask's input changes at every pass" if model.soft_masking else traits.whole_passes
    advice = "Choose a decoder, such as llada-8b-base"
    if "cache" in (common := strategy.common) and traits.block_size:
        raise UserError(f"{model.name} cannot run {strategy}: {OWN_CACHE}. Remove `cache`.")
    if model.block_size and model.block_size % int(common.get("block", 1)):
        raise UserError(f"{model.name} has blocks of {model.block_size}, so in {strategy} `block` must divide that.")
    if "cache" in common and (why := "it has no keys" if family == "markov" else reason):
        raise UserError(f"{model.name} cannot run {strategy}: {why}. {advice}, or remove `cache`.")
    shifted = traits.shift if model.shift is None else model.shift
    if strategy.info.reads_shadow and (why := reason or SHIFTED_SHADOW * shifted):
        raise UserError(f"{model.name} cannot run {strategy}: {why}. {advice}.")
    if unit == "flops" and family in ("markov", "plugin"):
        raise UserError(f"{model.name} has no network of a known shape, and so no FLOPs. Give it nfe or steps.")
