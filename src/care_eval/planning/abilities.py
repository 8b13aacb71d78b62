"""What a model's family rules out, told before any weights are read."""

from care_eval.errors import UserError
from care_eval.study.declarations.family import family_named
from care_eval.study.feeding import NO_EMPTY_PROMPT, NO_SHADOW, OWN_CACHE, SHIFTED_SHADOW
from care_eval.study.limit import Unit
from care_eval.study.specs import ModelSpec
from care_eval.study.strategies import StrategySpec


def require_whole_canvas(model: ModelSpec, strategy: StrategySpec) -> None:
    """This holds for a text to continue. An answer ends at its end token under any model."""
    if model.is_packed and "stop_at_end" in strategy.common:
        raise UserError(
            f"{model.name} learned from packed documents, so its text goes on after an end token, and {strategy} "
            "would cut it short. Remove `stop_at_end`."
        )


def require_able(model: ModelSpec, strategy: StrategySpec, unit: Unit = "steps") -> None:
    family, common, refusal = family_named(model.family), strategy.common, f"{model.name} cannot run {strategy}"
    advice = "Choose a decoder, such as llada-8b-base"
    if model.is_maskless and "cfg" in strategy.settings:
        raise UserError(f"{refusal}: {NO_EMPTY_PROMPT}. Remove `cfg`.")
    if "cache" in common and family.block_size:
        raise UserError(f"{refusal}: {OWN_CACHE}. Remove `cache`.")
    if model.block_size and model.block_size % int(common.get("block", 1)):
        raise UserError(f"{model.name} has blocks of {model.block_size}, so in {strategy} `block` must divide that.")
    if "cache" in common and (why := "it has no keys" if model.is_chain else _why_whole_passes(model)):
        raise UserError(f"{refusal}: {why}. {advice}, or remove `cache`.")
    if strategy.info.reads_shadow:
        if model.is_maskless:
            raise UserError(f"{refusal}: {NO_SHADOW}. Choose a model with masks, such as llada-8b-base.")
        is_shifted = family.shift if model.shift is None else model.shift
        if why := _why_whole_passes(model) or (SHIFTED_SHADOW if is_shifted else None):
            raise UserError(f"{refusal}: {why}. {advice}.")
    if requests := strategy.info.sampler:
        require_able_to_serve(model, strategy.text, bool(strategy.settings.get(requests.attention)))
    if unit == "flops" and model.family in ("markov", "plugin"):
        raise UserError(f"{model.name} has no network of a known shape, and so no FLOPs. Give it nfe or steps.")


def require_able_to_serve(model: ModelSpec, sampler: str, reads_attention: bool) -> None:
    refusal = f"{model.name} cannot run {sampler}"
    advice = "Choose a network with full attention, such as roberta-base"
    if model.soft_masking:
        raise UserError(f"{refusal}: a soft mask needs one pass to follow another, and a sampler's need not. {advice}.")
    if model.is_maskless:
        why = "self-conditioning needs one pass to follow another, and a sampler's need not"
        raise UserError(f"{refusal}: {why}. {advice}.")
    if not reads_attention:
        return
    if model.family in ("markov", "plugin"):
        raise UserError(f"{refusal}: it gives only logits, and has no attention to read. {advice}.")
    if model.has_blocks:
        raise UserError(f"{refusal}: its passes feed a block at a time, so they have no whole attention. {advice}.")


def _why_whole_passes(model: ModelSpec) -> str | None:
    """Why it can run neither a cache nor a shadow block, if it cannot."""
    if model.soft_masking:
        return "a soft mask's input changes at every pass"
    if model.family == "plugin":
        return "a plug-in model is given whole sequences"
    if family_named(model.family).kind == "encoder":
        return "it is an encoder, whose class takes no kept keys and no further rows"
    return None
