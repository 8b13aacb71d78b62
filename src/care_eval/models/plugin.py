"""A user's RemaskingSampler, with what a Checkpoint offers, and as a Denoiser."""

from collections import defaultdict
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import Denoiser, PassContext
from care_eval.extensions import RemaskingSampler
from care_eval.models.codec import Codec, stop_ids, writable
from care_eval.models.devices import find_device, forbid_hub_kernels
from care_eval.models.memory import Footprint
from care_eval.models.network import Framing
from care_eval.planning.conventions import Conventions, tags_among, thinking_of
from care_eval.planning.model_corrections import checkpoint_behind
from care_eval.plugins.loading import PluginFile
from care_eval.store.hub import waiting_for_hub
from care_eval.study.specs import ModelSpec


class PluginModel:
    """Calls the sampler's `load` early only if that makes its tokenizer."""

    family_name = "plugin"
    note = ""

    def __init__(self, model: ModelSpec, file: Path, device: torch.device | None = None) -> None:
        self.file, self._loaded = PluginFile(model), False
        forbid_hub_kernels()
        sampler_class = self.file.load_class()
        with waiting_for_hub(), self.file.blame("its file"), chdir(file.parent):
            self.sampler: RemaskingSampler = sampler_class()
            if isinstance(self.sampler.tokenizer, str):
                from transformers import AutoTokenizer

                self.sampler.tokenizer = AutoTokenizer.from_pretrained(self.sampler.tokenizer)
        if self.sampler.tokenizer is None:
            self._load(device or find_device())
        tokenizer = self.sampler.tokenizer
        if not hasattr(tokenizer, "added_tokens_decoder"):
            raise self.file.fault("has no tokenizer. Set `tokenizer` to a hub id, a folder or a transformers tokenizer")
        self.codec = self._codec(model, tokenizer)

    def _codec(self, model: ModelSpec, tokenizer: Any) -> Codec:
        """Tags are the live tokenizer's, since `load` may have added them."""
        name = str(tokenizer.name_or_path)
        folder = checkpoint_behind(model, name)
        if folder and not (self.file.path.parent / name).is_dir():
            from huggingface_hub import hf_hub_download

            # A tokenizer comes without the file that lists the end tokens, and most checkpoints have none.
            with waiting_for_hub(), suppress(OSError):
                hf_hub_download(name, "generation_config.json")
        files = Conventions(model, folder) if folder else None
        ends = stop_ids(tokenizer, files.ends if files else ())
        tokens = tokenizer.added_tokens_decoder.items()
        added = {n: token.content for n, token in tokens if token.special and n >= tokenizer.vocab_size}
        roles = (text for text in tokenizer.special_tokens_map.values() if isinstance(text, str))
        tags = tags_among(added, {*ends, *roles, self.sampler.mask_id})
        return Codec(tokenizer, ends, tags=tags, thinking=thinking_of(model, "plugin", files.config if files else {}))

    @property
    def framing(self) -> Framing:
        tokenizer = self.codec.tokenizer
        mask = tokenizer.mask_token_id if self.sampler.mask_id is None else self.sampler.mask_id
        if mask is None:
            raise self.file.fault("has no mask token. Set `mask_id`")
        ends = self.codec.stop_ids
        return Framing(mask, 0, *writable(tokenizer, mask, ends | self.codec.tags), end_ids=tuple(ends))

    @property
    def uses_chat(self) -> bool:
        return bool(self.codec.tokenizer.chat_template)

    def require_room(self, prefix_tokens: int, generate_tokens: int, excess: str = "") -> None:
        limit = self.codec.tokenizer.model_max_length
        if prefix_tokens + generate_tokens > limit:
            advice = f", but {excess}" if excess else ". Lower prefix_tokens or generate_tokens"
            raise self.file.fault(f"has a tokenizer for at most {limit} tokens{advice}")

    def load(self, device: torch.device, dtype: torch.dtype) -> Denoiser:
        self._load(device)
        return PluginDenoiser(self)

    def footprint(self, tokens: int, dtype: torch.dtype) -> Footprint:
        """It returns logits for all positions, and both passes of a step are held at once."""
        return Footprint(one_pass=4 * tokens * self.framing.vocabulary_size * 4)

    def _load(self, device: torch.device) -> None:
        if not self._loaded:
            self.sampler.device = device
            with waiting_for_hub(), self.file.blame("load"), chdir(self.file.path.parent):
                self.sampler.load()
            # A module that is left in training mode would draw dropout from a generator that no seed controls.
            for value in vars(self.sampler).values():
                if isinstance(value, torch.nn.Module):
                    value.eval()
            self._loaded = True


class PluginDenoiser(Denoiser):
    # The sampler is told the step, so its logits may depend on more than the canvas.
    cacheable = False

    def __init__(self, plugin: PluginModel) -> None:
        self._plugin, self.framing = plugin, plugin.framing
        self.vocabulary_size, self.banned_ids = self.framing.vocabulary_size, self.framing.banned_ids
        self.end_ids, self.mask_id = self.framing.end_ids, self.framing.mask_id

    def hidden(self, canvas: Canvas, context: PassContext) -> Tensor:
        """`step` gets no attention mask, so prompts of different lengths go in separate calls."""
        by_length = defaultdict(list)
        for row, prompt in enumerate(canvas.prompts):
            by_length[len(prompt)].append(row)
        logits: dict[int, Tensor] = {}
        for rows in by_length.values():
            logits.update(zip(rows, self._step(canvas.take(rows), context), strict=True))
        return torch.stack([logits[row] for row in range(len(logits))])

    def _step(self, canvas: Canvas, context: PassContext) -> Tensor:
        ids, sampler = self.framing.lay_out(canvas)[0], self._plugin.sampler
        with self._plugin.file.blame("step"):
            # The pass that fills what the last step remasked counts as part of that step.
            logits: Any = sampler.step(
                ids.to(sampler.device), min(context.step, context.total_steps - 1), context.total_steps
            )
        if not isinstance(logits, Tensor) or logits.ndim != 3 or logits.shape[:2] != ids.shape:
            found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise self._plugin.file.fault(
                f"returned {found} from step. Return logits of shape {(*ids.shape, 'vocabulary')}"
            )
        lacking = context.lead + canvas.length - ids.shape[1]
        return torch.nn.functional.pad(logits, (0, 0, lacking, 0)) if lacking > 0 else logits[:, -lacking:]
