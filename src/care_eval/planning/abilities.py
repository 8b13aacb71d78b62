"""What a model's family rules out, told before any weights are read."""

from care_eval.errors import UserError
from care_eval.study.budgets import in_flops
from care_eval.study.declarations.family import traits_of
from care_eval.study.feeding import OWN_CACHE, SHIFTED_SHADOW
from care_eval.study.specs import Budget, Decoding, ModelSpec
from care_eval.study.strategies import common_settings, reads_shadow


def require_whole_canvas(model: ModelSpec, strategy: str) -> None:
    """For a text to continue. An answer ends at its end token under any model."""
    if model.is_packed and "stop_at_end" in common_settings(strategy):
        raise UserError(
            f"{model.name} learned from packed documents, so its text goes on after an end token, and {strategy} "
            "would cut it short. Remove `stop_at_end`."
        )


def require_able(model: ModelSpec, decoding: Decoding | Budget) -> None:
    strategy, family, traits = decoding.strategy, model.family, traits_of(model.family)
    reason = "a soft mask's input changes at every pass" if model.soft_masking else traits.whole_passes
    advice = "Choose a decoder, such as llada-8b-base"
    if "cache" in (common := common_settings(strategy)) and traits.block_size:
        raise UserError(f"{model.name} cannot run {strategy}: {OWN_CACHE}. Remove `cache`.")
    if model.block_size and model.block_size % int(common.get("block", 1)):
        raise UserError(f"{model.name} has blocks of {model.block_size}, so in {strategy} `block` must divide that.")
    if "cache" in common and (why := "it has no keys" if family == "markov" else reason):
        raise UserError(f"{model.name} cannot run {strategy}: {why}. {advice}, or remove `cache`.")
    shifted = traits.shift if model.shift is None else model.shift
    if reads_shadow(strategy) and (why := reason or SHIFTED_SHADOW * shifted):
        raise UserError(f"{model.name} cannot run {strategy}: {why}. {advice}.")
    if isinstance(decoding, Budget) and in_flops(decoding.nfe) and family in ("markov", "plugin"):
        raise UserError(f"{model.name} has no network of a known shape, and so no FLOPs. Give it nfe or steps.")
