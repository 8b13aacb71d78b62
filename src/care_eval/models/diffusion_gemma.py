"""DiffusionGemma: an encoder keeps the keys of all that is finished, and a decoder denoises the block after it.

It has no mask token. A masked position holds a random one, and each pass is conditioned on the last draft's logits.
That holds under any strategy, so a token that is remasked still shows in the conditioning, and greedy seeds differ.
NFE counts the decoder's passes; FLOPs add the encoder, the conditioning and the head on the whole block.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import Denoiser, Feeding, FlopRates, OpenModel, PassContext, PassRows, to_device
from care_eval.errors import UserError
from care_eval.models.network import Framing, NetworkDenoiser, additive
from care_eval.models.split import products
from care_eval.study.feeding import NO_EMPTY_PROMPT, NO_SHADOW, OWN_CACHE


class GemmaDenoiser(NetworkDenoiser):
    """Its states are the logits of the block in hand. Self-conditioning needs them all, so no read can be saved."""

    network: Any
    rates: FlopRates
    cacheable = has_attention = has_masks = False
    stops_at_end = True

    def __init__(self, network: Any, framing: Framing) -> None:
        super().__init__(network, framing)
        self.mask_id, self.has_states, self.block_size = None, False, network.config.canvas_length
        self.config, decoder = network.config.text_config, network.model.decoder
        # Layers differ in the keys that they see, so attention is counted beside these rates.
        self.rates = FlopRates(products([decoder.layers], self.config.top_k_experts), 0, products([network.lm_head]))
        self.per_conditioned_row = products([decoder.self_conditioning])
        self._per_pair = [4 * layer.self_attn.q_proj.out_features for layer in decoder.layers]

    def attention_flops(self, rows: int, kept: Sequence[int]) -> int:
        """For so many rows that attend to one another, and to the keys that each layer has `kept`."""
        return sum(rate * rows * (rows + keys) for rate, keys in zip(self._per_pair, kept, strict=True))

    def block_offset(self, prompt: Sequence[int]) -> int:
        return 0

    def hidden(self, canvas: Canvas, context: PassContext) -> Tensor:
        """A first pass, on the first block alone."""
        return self.open(canvas, Feeding()).run(canvas, torch.ones(len(canvas.prompts), dtype=torch.bool), context)[0]

    head = Denoiser.head

    def open(self, blank: Canvas, feeding: Feeding) -> OpenModel:
        if feeding.cache:
            raise UserError(f"This model cannot run cache={feeding.cache}: {OWN_CACHE}.")
        if feeding.shadow:
            raise UserError(f"This model cannot run wino: {NO_SHADOW}.")
        return _OpenGemma(self, blank)

    def hide(self, prompt: tuple[int, ...]) -> tuple[int, ...]:
        raise UserError(f"This model cannot run cfg: {NO_EMPTY_PROMPT}.")


class _Sample:
    """What is kept of one sample. The encoder takes it alone, so its keys have no padding and a window of their own."""

    def __init__(self, model: GemmaDenoiser, prompt: tuple[int, ...]) -> None:
        self._model, self._prompt = model, [*model.framing.before, *prompt]
        if not self._prompt:
            raise UserError("This model's encoder needs a token to read. Give it a prompt or a bos_id.")
        self.cache, self.encoded = DynamicCache(config=model.config), 0
        self.kept = [0] * model.config.num_hidden_layers
        #: The tempered logits of the last draft in the block in hand.
        self.last_draft: Tensor | None = None

    def advance(self, finished: Tensor) -> tuple[int, int, int, int]:
        """Encodes what is new of the prompt and the `finished` blocks. Gives `PassRows` for that and the next pass."""
        model, size, flops = self._model, self._model.block_size, 0
        if new := [*self._prompt, *finished.tolist()][self.encoded :]:
            flops = model.attention_flops(len(new), self.kept)
            ids = to_device(torch.tensor([new]), model.network.device)
            model.network.model.encoder(input_ids=ids, cache=self.cache)
            self.encoded, self.last_draft = self.encoded + len(new), None
            self.kept = [layer.keys.shape[2] for layer in self.cache.layers]  # type: ignore[union-attr]
        flops += model.attention_flops(size, self.kept) + size * model.per_conditioned_row
        # Averaging the embeddings by the last draft costs as much as the head.
        return len(new) + size, self.encoded + size, size if self.last_draft is None else 2 * size, flops


class _OpenGemma(OpenModel):
    def __init__(self, model: GemmaDenoiser, blank: Canvas) -> None:
        self._model, self._samples = model, [_Sample(model, prompt) for prompt in blank.prompts]
        # The decoder's inputs that last for as long as the same samples are in the same block.
        self._joined_for: object = None
        self._joined: dict[str, Any] = {}

    def run(self, canvas: Canvas, samples: Tensor, context: PassContext) -> tuple[Tensor, PassRows]:
        network, size = self._model.network, self._model.block_size
        self.start = start = 0 if context.block is None else int(context.block[0].byte().argmax()) // size * size
        own = [self._samples[row] for row in samples.nonzero()[:, 0].tolist()]
        costs = [sample.advance(tokens[:start]) for sample, tokens in zip(own, canvas.tokens, strict=True)]
        if self._joined_for != (own, start):
            self._joined.clear()
            self._joined_for, self._joined = (own, start), self._join(own)

        # A block is always fed whole, so what a canvas lacks of it is taken to be masked.
        ids = canvas.ids[:, start : start + size]
        ids = pad(ids, (0, size - ids.shape[1]), value=-1)
        fillers = (context.uniform(samples, start + size)[:, start:] * self._model.config.vocab_size).long()
        ids = to_device(fillers.where(ids < 0, ids), network.device)
        logits = network(decoder_input_ids=ids, **self._joined, **self._conditioning(own)).logits
        if context.temperature is not None:
            # A greedy draw has the model's own probabilities, here as for its confidence.
            temperature = max(context.temperature or 1, 1e-30)
            for sample, draft in zip(own, logits, strict=True):
                sample.last_draft = (draft / temperature).to(network.dtype)
        return logits, PassRows(*torch.tensor(costs).numpy().T)

    def _join(self, samples: Sequence[_Sample]) -> dict[str, Any]:
        """Their keys in one cache that is padded on the left, with its masks and the block's positions."""
        network, size = self._model.network, self._model.block_size
        cache, masks = DynamicCache(), {}
        for layer, kind in enumerate(self._model.config.layer_types):
            kept: list[Any] = [sample.cache.layers[layer] for sample in samples]
            cache.update(_padded([each.keys for each in kept]), _padded([each.values for each in kept]), layer)
            if kind not in masks:
                lengths = torch.tensor([[sample.kept[layer]] for sample in samples])
                sees = torch.arange(int(lengths.max()) + size) >= lengths.max() - lengths
                mask = additive(to_device(sees, network.device)[:, None, None], network.dtype)
                masks[kind] = mask.expand(-1, 1, size, -1).contiguous()
        positions = to_device(torch.tensor([[each.encoded] for each in samples]) + torch.arange(size), network.device)
        return {"cache": cache, "decoder_attention_mask": masks, "decoder_position_ids": positions}

    def _conditioning(self, samples: Sequence[_Sample]) -> dict[str, Tensor]:
        drafts = [sample.last_draft for sample in samples]
        if (stand_in := next((draft for draft in drafts if draft is not None), None)) is None:
            return {}
        has_draft = to_device(torch.tensor([draft is not None for draft in drafts]), stand_in.device)
        logits = torch.stack([stand_in if draft is None else draft for draft in drafts])
        return {"self_conditioning_logits": logits, "self_conditioning_mask": has_draft}


def _padded(kept: Sequence[Tensor]) -> Tensor:
    """Joins arrays of (1, heads, keys, size) that differ in their keys."""
    most = max(each.shape[2] for each in kept)
    return torch.cat([pad(each, (0, 0, most - each.shape[2], 0)) for each in kept])
