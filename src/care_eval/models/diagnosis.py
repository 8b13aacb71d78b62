"""Whether a loaded model recovers hidden words of a plain text, and would do better loaded another way."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch

from care_eval.decoding.blocks import block_spans
from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import Denoiser, PassContext
from care_eval.decoding.meter import Meter
from care_eval.models.checkpoint import Checkpoint
from care_eval.models.decoders import BlockDenoiser, DecoderDenoiser
from care_eval.models.network import AutoregressiveDenoiser
from care_eval.models.plugin import PluginModel

KNOWN_TEXT = (
    "There are seven days in a week and twelve months in a year. The sun rises in the east and sets in the "
    "west. In the morning, many people drink a cup of coffee before they go to work. The United States of "
    "America is one of the largest countries in the world, and New York is its largest city."
)
_PROMPT_TOKENS, _MAX_TOKENS, _HIDE_EVERY = 3, 64, 6
# Trained models recover well over half; a wrong shift or mask leaves next to nothing.
_POOR_SHARE, _CLEAR_GAIN = 0.3, 0.1
_BLOCK_SIZES = (4, 8, 16, 32)


@dataclass(frozen=True)
class Diagnosis:
    recovered: int
    hidden: int
    warnings: list[str]


@torch.inference_mode()
def diagnose(opened: Checkpoint | PluginModel, denoiser: Denoiser) -> Diagnosis:
    ids = opened.codec.encode(KNOWN_TEXT)[:_MAX_TOKENS]
    hidden = len(ids) - _PROMPT_TOKENS
    recovered = _recovered(denoiser, ids)
    warnings = []
    for advice, rival in _rivals(opened, denoiser).items():
        if (better := _recovered(rival, ids)) >= recovered + _CLEAR_GAIN * hidden:
            warnings.append(f"{advice} recovers {better}.")
    if not warnings and recovered < _POOR_SHARE * hidden:
        warnings.append("A trained model recovers far more. The mask id, the tokenizer or the weights may be wrong.")
    return Diagnosis(recovered, hidden, warnings)


def _rivals(opened: Checkpoint | PluginModel, denoiser: Denoiser) -> dict[str, Denoiser]:
    if isinstance(denoiser, AutoregressiveDenoiser) or not denoiser.has_masks:
        return {}
    framing = getattr(denoiser, "framing", opened.framing)

    def reframed(**changes: Any) -> Denoiser:
        rival: Any = copy.copy(denoiser)
        rival.framing = replace(framing, **changes)
        return rival

    if isinstance(opened, PluginModel):
        return {"The logits look shifted: row i must predict token i, but taking row i - 1": reframed(shift=True)}
    rivals = {f"The shift looks wrong: `shift: {str(not framing.shift).lower()}`": reframed(shift=not framing.shift)}
    for origin, token in opened.mask_candidates.items():
        if token != framing.mask_id and token < opened.config.vocab_size:
            rivals[f"The mask id looks wrong: `mask_id: {token}`, from {origin},"] = reframed(mask_id=token)
    return rivals | _other_attention(opened, denoiser)


def _other_attention(opened: Checkpoint, denoiser: Denoiser) -> dict[str, Denoiser]:
    """A model does worse where it sees what it was never trained to see. Seeing too little is harder to tell."""
    is_bd3lm = opened.family.from_prompt_end or opened.family_name.startswith("a2d")
    if not isinstance(denoiser, DecoderDenoiser) or not (denoiser.block_size or is_bd3lm):
        return {}
    network, framing = denoiser.network, replace(denoiser.framing, after=())
    sizes = (size for size in _BLOCK_SIZES if size != denoiser.block_size)
    rivals: dict[str, Denoiser] = {
        f"The attention looks wrong: `block_size: {size}`": BlockDenoiser(network, framing, size, is_bd3lm)
        for size in sizes
    }
    if opened.family.from_prompt_end:
        rivals["It looks like an MDLM checkpoint, without blocks: full attention"] = DecoderDenoiser(network, framing)
    return rivals


def _recovered(denoiser: Denoiser, ids: list[int]) -> int:
    prompt, text = ids[:_PROMPT_TOKENS], ids[_PROMPT_TOKENS:]
    # A pass of a model without masks predicts only one block.
    spans = [slice(0, None)] if denoiser.has_masks else block_spans(denoiser, prompt, len(text))
    return sum(_recovered_after(denoiser, prompt + text[: span.start], text[span]) for span in spans)


def _recovered_after(denoiser: Denoiser, prompt: list[int], text: list[int]) -> int:
    """Each token is hidden once: with every sixth other one, or with all later ones for an autoregressive model."""
    tokens = torch.tensor([text])
    places = torch.arange(tokens.shape[1])[None]
    causal = isinstance(denoiser, AutoregressiveDenoiser)
    steps, recovered = tokens.shape[1] if causal else _HIDE_EVERY, 0
    for step in range(steps):
        asked = places == step if causal else places % _HIDE_EVERY == step
        canvas = Canvas.blank([prompt], len(text)).commit(places < step if causal else ~asked, tokens)
        prediction = Meter(denoiser, 1).run(canvas, torch.tensor([True]), PassContext(step, steps))
        guesses = prediction.read(asked, lambda logits: [logits.argmax(dim=-1)])[0]
        recovered += int((guesses == tokens)[asked].sum())
    return recovered
