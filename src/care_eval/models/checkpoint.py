"""A checkpoint folder: its tokenizer and limits at once, its weights on demand."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import Denoiser, PassContext
from care_eval.errors import UserError
from care_eval.models.adapters import adapted_tensors
from care_eval.models.codec import Codec, stop_ids, writable
from care_eval.models.decoders import BlockDenoiser, DecoderDenoiser
from care_eval.models.diffusion_gemma import GemmaDenoiser
from care_eval.models.downloads import require_adapter, tokenizer_folder
from care_eval.models.families import block_size_in, family_of, renamed_tensors, stored_name, translated_config
from care_eval.models.mdlm import load_mdlm
from care_eval.models.memory import Footprint, footprint_of, gemma_footprint
from care_eval.models.network import AutoregressiveDenoiser, Framing, NetworkDenoiser
from care_eval.models.pretrained import load_network, load_tokenizer, reading, stock_config, stored_tensors
from care_eval.models.soft_masking import SoftMaskedDenoiser, Transparency, read_transparency
from care_eval.models.split import SplitNetwork
from care_eval.planning.checkpoints import context_length, has_tokenizer, read_config
from care_eval.planning.conventions import Conventions, thinking_of
from care_eval.study.declarations.family import FAMILIES
from care_eval.study.fingerprints import require_unchanged
from care_eval.study.specs import ModelSpec

# A masked LM that sees its end token right after the canvas closes its sentence there, while a reference
# stops anywhere, and MAUVE then measures little else. Masks that are never filled keep the end out of sight.
_SPARE_MASKS = 4
# The check at load puts a mask between these words and each of these endings.
_BEFORE = "They all went to"
_ENDINGS = (" the sea for a long swim", " bed, as it was late at night")


class Checkpoint:
    def __init__(self, model: ModelSpec, folder: Path) -> None:
        self.model, self.folder = model, folder
        self._raw = read_config(folder)
        self.family_name = family_of(model, tokenizer_folder(folder, model.adapter), self._raw)
        self.family = FAMILIES[self.family_name]
        self._causal, self._maskless = self.family.kind == "autoregressive", self.family.kind == "maskless"
        with reading(folder, "config.json"):
            self.block_size = block_size_in(model, self.family_name, self._raw)
            self._whole_config = translated_config(self.family, self._raw) or stock_config(folder)
        self.config: Any = self._whole_config.text_config if self._maskless else self._whole_config
        self._transparency = self._read_adapter()
        tokenizer = self._tokenizer()
        self.codec = self._codec(tokenizer)
        self.framing = self._framing(tokenizer)
        #: `load` sets these: how many weights the network has, and what a reader of the results should know of them.
        self.parameters, self.note = 0, ""

    @property
    def uses_chat(self) -> bool:
        return bool(self.codec.tokenizer.chat_template) if self.model.chat is None else self.model.chat

    @property
    def mask_candidates(self) -> dict[str, int]:
        """Every id that something names as the mask, the one in use first."""
        tokenizer = self.codec.tokenizer
        named = {
            "the registry": self.model.mask_id,
            "config.json": self.config.vocab_size - 1 if self.family.mask_is_last else self._raw.get("mask_token_id"),
            "the vocabulary": tokenizer.get_vocab().get(self.family.mask_token),
            "the tokenizer": tokenizer.mask_token_id,
            "the family": self.family.mask_id,
        }
        return {origin: token for origin, token in named.items() if token is not None}

    def require_room(self, prefix_tokens: int, generate_tokens: int, excess: str = "") -> None:
        """`excess` tells what is too long and how to mend it, if that is not these two settings."""
        if not self._causal:
            self.framing.require_context(prefix_tokens)
        limits = [limit for limit in (context_length(self.config), self.family.context) if limit is not None]
        added = len(self.framing.before) + len(self.framing.after) + max(0, self.block_size - 1)
        if limits and (total := prefix_tokens + generate_tokens) > min(limits) - added:
            excess = excess or f"prefix_tokens and generate_tokens add up to {total}. Lower them"
            raise UserError(f"{self.model.name} has a context of {min(limits) - added} tokens of text, but {excess}.")

    def load(self, device: torch.device, dtype: torch.dtype) -> Denoiser:
        """Checks that no tensor is missing or left over, that logits are finite, and that attention sees ahead."""
        if self.family_name == "mdlm":
            tensors = self._adapted({}, device, dtype) if self.model.adapter else stored_tensors(self.folder)
            own = load_mdlm(self.folder, tensors, self.config, device, dtype)
            self.parameters = sum(weights.numel() for weights in own.parameters())
            denoiser = NetworkDenoiser(own, self.framing)
        elif self._maskless:
            whole = self._load_stock(device, dtype)
            self.parameters, denoiser = whole.num_parameters(), GemmaDenoiser(whole, self.framing)
        else:
            network = SplitNetwork(self._load_stock(device, dtype))
            self.parameters = network.network.num_parameters()
            if self._causal:
                starts = (self.codec.tokenizer.bos_token_id, self.codec.tokenizer.eos_token_id, 0)
                return AutoregressiveDenoiser(network, self.framing, next(t for t in starts if t is not None))
            if self.block_size:
                denoiser = BlockDenoiser(network, self.framing, self.block_size, self.family.from_prompt_end)
            elif self._transparency is not None:
                denoiser = SoftMaskedDenoiser(network, self.framing, self._transparency)
            elif self.family.kind == "decoder":
                denoiser = DecoderDenoiser(network, self.framing)
            else:
                denoiser = NetworkDenoiser(network, self.framing)
        require_bidirectional(denoiser, self.codec, self.model.name)
        return denoiser

    def footprint(self, tokens: int, dtype: torch.dtype) -> Footprint:
        """What the loaded model takes of the memory, with a sequence of that many tokens."""
        plain = footprint_of(self.config, self.family.kind, tokens, dtype, self.parameters)
        return gemma_footprint(self.config, self.block_size, tokens, dtype, plain) if self._maskless else plain

    def _load_stock(self, device: torch.device, dtype: torch.dtype) -> Any:
        family, config = self.family, self._whole_config
        is_decoder, as_stored = family.kind == "decoder", partial(stored_name, family)
        # A decoder has a translated config and one class. The others' classes read config.json.
        network_class, options = getattr(transformers, family.network), {"config": config} if is_decoder else {}
        if self.model.adapter is not None:
            with torch.device("meta"):
                blank = network_class(config) if is_decoder or self._maskless else network_class.from_config(config)
            ties = {as_stored(copy): as_stored(original) for copy, original in blank.all_tied_weights_keys.items()}
            network_class, options = type(blank), {"config": config, "state_dict": self._adapted(ties, device, dtype)}
        with renamed_tensors(family) as renaming:
            options |= {"spare_tensors": family.spare_tensors, "stored_name": as_stored, **renaming}
            network = load_network(network_class, self.folder, device, dtype, **options)
        if is_decoder and config.tie_word_embeddings:
            head, embedding = network.get_output_embeddings().weight, network.get_input_embeddings().weight
            if head is not embedding and not torch.equal(head, embedding):
                self.note = "config.json ties the head to the embedding, but the stored head differs and was used"
        if self.model.soft_masking and self._transparency is None:
            self.note = "the adapter turns soft masking off"
        return network

    def _adapted(self, ties: dict[str, str], device: torch.device, dtype: torch.dtype) -> dict[str, torch.Tensor]:
        """The base's tensors with the adapter merged in. The config follows, where that has resized or untied them."""
        adapter, base, rows = Path(str(self.model.adapter)), stored_tensors(self.folder), self.config.vocab_size
        tensors, still_tied = adapted_tensors(base, ties, adapter, device, dtype)
        if self._maskless:
            # Its encoder and decoder share their weights. All that the adapter leaves alike must be loaded only once.
            tensors = {name: t for name, t in tensors.items() if name not in ties or t is not tensors[ties[name]]}
        elif not still_tied:
            self.config.tie_word_embeddings = False
        resized = (len(tensors[name]) for name, tensor in base.items() if tensor.shape[:1] == (rows,))
        if (size := next((size for size in resized if size != rows), rows)) != rows:
            self.config.vocab_size = size
        if size > rows and not has_tokenizer(adapter):
            raise UserError(f"The adapter in {adapter} has added tokens, but no tokenizer. Save that into it.")
        if size < self.framing.vocabulary_size and has_tokenizer(adapter):
            raise UserError(
                f"The tokenizer in {adapter} has {self.framing.vocabulary_size} tokens, but the model has {size} "
                "embeddings. Save the adapter with save_embedding_layers=True."
            )
        return tensors

    def _tokenizer(self) -> Any:
        folder, name = tokenizer_folder(self.folder, self.model.adapter), self.family.remote_tokenizer
        if name is None:
            return load_tokenizer(folder)
        # GPT-2's files leave its special tokens to its class.
        whole = (folder / "tokenizer.json").exists() and name != "GPT2Tokenizer"
        return load_tokenizer(folder, getattr(transformers, "PreTrainedTokenizerFast" if whole else name))

    def _codec(self, tokenizer: Any) -> Codec:
        files, thinking = Conventions(self.model, self.folder), thinking_of(self.model, self.family_name, self._raw)
        ends = stop_ids(tokenizer, [*self.model.stop_ids, *files.ends], self.family.stop_tokens)
        opening = self.family.opens_thought if thinking else ""
        own_tags = {number for text, number in tokenizer.get_added_vocab().items() if text in self.family.tags}
        codec = Codec(tokenizer, ends, self.family.stop_text, (files.tags | own_tags) - ends, thinking, opening)
        return replace(codec, silent=frozenset(writable(tokenizer, None, codec.tags)[1])) if self._maskless else codec

    def _framing(self, tokenizer: Any) -> Framing:
        model, family = self.model, self.family
        mask = None if self._causal or self._maskless else self._mask_id()
        ends = frozenset() if model.suppress_eos else self.codec.stop_ids
        size, banned = writable(tokenizer, mask, self.codec.tags | ends)
        if self._maskless and not model.suppress_eos:
            # Its own sampler draws from the whole head, and could not settle on a block without writing its padding.
            size, banned = max(size, self.config.vocab_size), ()
        before: tuple[int, ...] = ()
        after: tuple[int, ...] = ()
        if family.framed:
            encoded = tokenizer("a", return_special_tokens_mask=True)
            plain = [place for place, special in enumerate(encoded["special_tokens_mask"]) if not special]
            before = tuple(encoded["input_ids"][: plain[0]])
            after = () if mask is None else (*[mask] * _SPARE_MASKS, *encoded["input_ids"][plain[-1] + 1 :])
        bos = tokenizer.bos_token_id if model.bos_id is None and family.starts_with_bos else model.bos_id
        if bos is not None:
            before = (self._within_vocabulary("bos_id", bos),)
        shift = family.shift if model.shift is None else model.shift
        pad = tokenizer.pad_token_id if family.kind != "decoder" and tokenizer.pad_token_id else 0
        return Framing(mask or 0, pad, size, banned, before, after, shift, tuple(self.codec.stop_ids))

    def _mask_id(self) -> int:
        candidates = self.mask_candidates
        if not candidates:
            raise UserError(f"Nothing in {self.folder} names a mask token. Give the model a mask_id in config.yaml.")
        return self._within_vocabulary("mask_id", next(iter(candidates.values())))

    def _within_vocabulary(self, name: str, token: int) -> int:
        # An adapter may bring embeddings for the tokens that its tokenizer adds.
        if token >= max(self.config.vocab_size, len(self.codec.tokenizer) if self.model.adapter else 0):
            raise UserError(
                f"{self.model.name} has {self.config.vocab_size} embeddings, so {name} {token} is not its own. "
                f"Give the right {name} in config.yaml."
            )
        return token

    def _read_adapter(self) -> Transparency | None:
        require_adapter(self.model)
        adapter, expected = self.model.adapter, self.model.adapter_fingerprint
        if adapter is None or expected is None:
            return None
        require_unchanged(Path(adapter), expected)
        if self.model.soft_masking and self.family_name != "dream":
            raise UserError(f"Soft masking needs a Dream model, and {self.model.source} is {self.family_name}.")
        return read_transparency(Path(adapter)) if self.model.soft_masking else None


@torch.inference_mode()
def require_bidirectional(denoiser: NetworkDenoiser, codec: Codec, name: str) -> None:
    """The logits at a mask must be finite, and must change with the words after it, within a model's block."""
    prompt, place, logits = codec.encode(_BEFORE)[:4], 0, []
    if denoiser.block_size:
        # A shifted model predicts a block's first position from the block before.
        place = int(denoiser.framing.shift)
        prompt += prompt[-1:] * (-denoiser.block_offset(prompt) % denoiser.block_size)
    for ending in _ENDINGS:
        tokens = torch.tensor([[*prompt[:place], 0, *codec.encode(ending)[:3]]])
        canvas = Canvas.blank([prompt], tokens.shape[1]).commit(torch.arange(tokens.shape[1])[None] != place, tokens)
        logits.append(denoiser.head(denoiser.hidden(canvas, PassContext(0, 1))[:, place]).float())
    if not torch.cat(logits).isfinite().all():
        raise UserError(f"{name} gives NaN or infinite logits. Check its weights, or set its dtype to float32.")
    if 0 < denoiser.block_size <= place + 1:
        return
    first, second = (row - row.mean() for row in logits)
    if (first - second).norm() <= max(1e-5, torch.finfo(denoiser.network.dtype).eps) * first.norm():
        raise UserError(
            f"{name} ignores the words after a mask, so its attention is not bidirectional. "
            "Check its family and its config.json."
        )
