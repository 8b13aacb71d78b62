"""Likelihoods and features from a pretrained network."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM

from care_eval.decoding.prediction import ROWS_PER_HEAD_CALL
from care_eval.errors import UserError, setting_up
from care_eval.metrics.readings import MAX_FEATURE_TOKENS, Features, Likelihoods, is_empty
from care_eval.models.devices import generation_dtype, within_memory, working_device
from care_eval.models.pretrained import load_network, load_tokenizer, stock_config
from care_eval.models.split import SplitNetwork, equal_but_for_rounding
from care_eval.planning.checkpoints import context_length, require_autoregressive
from care_eval.records.boundaries import BOUNDARY
from care_eval.study.declarations.family import FAMILIES

_TOKENS_PER_BATCH = 4096

_Reading = TypeVar("_Reading", Likelihoods, Features)


class _Window(NamedTuple):
    text: int
    ids: list[int]
    #: Tokens before this place are context only.
    first_scored: int
    #: In a packed text this is the end token, which is context too. Otherwise it is -1.
    unscored: int


class NetworkEvaluator:
    def __init__(self, network: Any, tokenizer: Any) -> None:
        self.network, self.tokenizer = network, tokenizer
        self._split = SplitNetwork(network)

    def likelihoods(self, prefixes: Sequence[str], texts: Sequence[str]) -> Likelihoods:
        """The likelihood of each text given its prefix. Neither the prefix nor padding is scored."""
        return _within_memory(lambda batch_tokens: self._likelihoods(prefixes, texts, batch_tokens))

    def _likelihoods(self, prefixes: Sequence[str], texts: Sequence[str], batch_tokens: int) -> Likelihoods:
        nll, tokens = np.zeros(len(texts)), np.zeros(len(texts), dtype=np.int64)
        pairs = enumerate(zip(prefixes, texts, strict=True))
        windows = [window for row, pair in pairs if not is_empty(pair[1]) for window in self._windows(row, *pair)]
        for members, ids, real in _batches([window.ids for window in windows], self.network.device, batch_tokens):
            first = torch.tensor([windows[member].first_scored for member in members], device=ids.device)
            unscored = torch.tensor([windows[member].unscored for member in members], device=ids.device)
            continues = torch.arange(ids.shape[1], device=ids.device) >= first[:, None]
            scored = (real & continues & (ids != unscored[:, None]))[:, 1:]
            states = self._split.body(input_ids=ids, attention_mask=real.long(), use_cache=False)[:, :-1]
            chunks = (column[scored].split(ROWS_PER_HEAD_CALL) for column in (states, ids[:, 1:]))
            losses = [
                torch.nn.functional.cross_entropy(self._split.head(rows).float(), targets, reduction="none")
                for rows, targets in zip(*chunks, strict=True)
            ]
            owners = np.array([windows[member].text for member in members])[scored.nonzero()[:, 0].cpu().numpy()]
            np.add.at(nll, owners, _finite(torch.cat(losses), "evaluator"))
            np.add.at(tokens, owners, 1)
        return Likelihoods(nll, tokens)

    def _windows(self, row: int, prefix: str, text: str) -> Iterator[_Window]:
        # Tokenized as one, since a continuation may finish the prefix's last word.
        encoded = encode(self.tokenizer, prefix + text, return_offsets_mapping=True, return_special_tokens_mask=True)
        unscored = self.tokenizer.convert_tokens_to_ids(end_token(self.tokenizer)) if BOUNDARY in text else -1
        plain = [place for place, special in enumerate(encoded["special_tokens_mask"]) if not special]
        continued = [place for place in plain if encoded["offset_mapping"][place][1] > len(prefix)]
        if not continued:
            return
        ids, first = encoded["input_ids"][: continued[-1] + 1], continued[0]
        if first == 0:
            starts = [self.tokenizer.bos_token_id, self.tokenizer.eos_token_id]
            ids, first = [*[token for token in starts if token is not None][:1], *ids], 1
        # A text beyond the context is scored in windows that overlap by half.
        limit = context_length(self.network.config) or len(ids)
        while first < len(ids):
            start = max(0, min(first - limit // 2, len(ids) - limit))
            yield _Window(row, ids[start : start + limit], first - start, unscored)
            first = start + limit


class NetworkFeaturizer:
    def __init__(self, body: Any, tokenizer: Any) -> None:
        self.body, self.tokenizer = body, tokenizer
        # Keys and values that nothing reads would take gigabytes a batch.
        body.config.use_cache = False
        self.max_tokens = min(context_length(body.config) or MAX_FEATURE_TOKENS, MAX_FEATURE_TOKENS)

    def features(self, texts: Sequence[str]) -> Features:
        return _within_memory(lambda batch_tokens: self._features(texts, batch_tokens))

    def _features(self, texts: Sequence[str], batch_tokens: int) -> Features:
        rows = [row for row, text in enumerate(texts) if not is_empty(text)]
        options = {"truncation": True, "max_length": self.max_tokens}
        encoded = [encode(self.tokenizer, texts[row], **options)["input_ids"] for row in rows]
        last, pooled = np.zeros((2, len(texts), self.body.config.hidden_size), dtype=np.float32)
        for members, ids, real in _batches(encoded, self.body.device, batch_tokens):
            states = self.body(input_ids=ids, attention_mask=real.long()).last_hidden_state.float()
            lengths, owners = real.sum(dim=1), [rows[member] for member in members]
            last[owners] = _finite(states[torch.arange(len(ids)), lengths - 1], "featurizer")
            pooled[owners] = _finite((states * real[:, :, None]).sum(dim=1) / lengths[:, None], "featurizer")
        return Features(last, pooled)


def encode(tokenizer: Any, text: str, **options: Any) -> Any:
    """A packed text's boundaries become the end token. In any other text, a special token is plain text."""
    if BOUNDARY in text:
        return tokenizer(text.replace(BOUNDARY, end_token(tokenizer)), split_special_tokens=False, **options)
    return tokenizer(text, split_special_tokens=True, **options)


def end_token(tokenizer: Any) -> str:
    if not (token := tokenizer.eos_token or tokenizer.sep_token):
        raise UserError(f"{tokenizer.name_or_path} has no end token, which packed texts need. Choose another scorer.")
    return str(token)


@setting_up()
def load_evaluator(folder: Path, name: str, dtype: str | None = None) -> NetworkEvaluator:
    require_autoregressive(folder, name)
    network = _load(AutoModelForCausalLM, folder, FAMILIES["autoregressive"].spare_tensors, dtype)
    with torch.inference_mode():
        first = network(input_ids=torch.tensor([[1, 2, 3], [1, 4, 5]], device=network.device)).logits[:, 0].float()
    if not equal_but_for_rounding(first[0], first[1], network.dtype):
        raise UserError(f"{name} sees the tokens that it is to predict. Choose an autoregressive evaluator.")
    return NetworkEvaluator(network, load_tokenizer(folder))


@setting_up()
def load_featurizer(folder: Path, dtype: str | None = None) -> NetworkFeaturizer:
    # Masked LMs are saved without the pooler that their bare body has.
    kinds = stock_config(folder).architectures or ()
    model_class = AutoModelForMaskedLM if any(kind.endswith("ForMaskedLM") for kind in kinds) else AutoModel
    # Any head may be left over: only the body is used.
    return NetworkFeaturizer(_load(model_class, folder, ("",), dtype).base_model, load_tokenizer(folder))


def _load(model_class: Any, folder: Path, spare_tensors: tuple[str, ...], dtype: str | None) -> Any:
    """It keeps the checkpoint's own precision where the device has it, so that scores are not rounded further."""
    device = working_device()
    dtype = dtype or ("float32" if generation_dtype(device) == torch.float32 else "auto")
    return load_network(model_class, folder, device, dtype, spare_tensors=spare_tensors)


@torch.inference_mode()
def _within_memory(read: Callable[[int], _Reading]) -> _Reading:
    """Call `read(batch_tokens)`, with half as many tokens a batch each time that memory runs out."""
    otherwise = "Scoring one text runs out of memory. Use a larger device or smaller scorers; samples are kept."
    return within_memory(read, _TOKENS_PER_BATCH, otherwise)[0]


def _batches(
    sequences: Sequence[list[int]], device: torch.device, batch_tokens: int
) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """Sequences of like length: their indices, their ids padded on the right, and which ids are real."""
    waiting = sorted((row for row, ids in enumerate(sequences) if ids), key=lambda row: -len(sequences[row]))
    while waiting:
        width = len(sequences[waiting[0]])
        count = max(1, batch_tokens // width)
        members, waiting = waiting[:count], waiting[count:]
        ids = torch.tensor([sequences[row] + [0] * (width - len(sequences[row])) for row in members])
        real = torch.arange(width) < torch.tensor([len(sequences[row]) for row in members])[:, None]
        yield members, ids.to(device), real.to(device)


def _finite(values: Tensor, role: str) -> np.ndarray:
    if not values.isfinite().all():
        raise UserError(f"The {role} returned NaN or infinite values. Check its weights, or choose another.")
    return values.cpu().numpy()
