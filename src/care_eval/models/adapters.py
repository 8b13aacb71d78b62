"""Merging a LoRA or DoRA adapter into its base's tensors, before any class sees them.

An adapter names its layers as the authors' network does, and so do the base's files. The stock class that runs the
model may rename, split or join them, so peft is given a stand-in that has just those layers.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_utils import load_state_dict
from transformers.pytorch_utils import Conv1D

from care_eval.models.pretrained import reading, refuse_faulty_tensors, require_shapes
from care_eval.planning.checkpoints import ADAPTER_WEIGHTS

_PEFT = "base_model.model."
_TOKEN_ROWS = ".token_adapter.trainable_tokens_delta"
_WRAPPERS = re.compile(r"\.(base_layer|modules_to_save|token_adapter)(?=\.)")
# What peft's wrappers kept of the base, and the blend of soft masking, which is read from its own file.
_UNUSED = re.compile(r"\.original_module\.|transparency")


def adapted_tensors(
    base: Mapping[str, Tensor], ties: Mapping[str, str], adapter: Path, device: torch.device, dtype: torch.dtype
) -> tuple[dict[str, Tensor], bool]:
    """All of the fine-tune's tensors, and whether the base's ties still hold, since peft trains the two of one apart.

    `ties` has the tensors that the base shares, each with the one that it is a copy of.
    """
    from peft import LoraConfig

    tensors = dict(base)
    ties = {copy: _stored_name(original, base) for copy, original in ties.items()}
    tensors |= {copy: base[original] for copy, original in ties.items() if copy not in base and original in base}
    tied = {name: tensors[name] for name in (*ties, *ties.values()) if name in tensors}
    with reading(adapter, "adapter"):
        config = LoraConfig.from_pretrained(str(adapter))
        file = next(filter(Path.exists, (adapter / name for name in ADAPTER_WEIGHTS)))
        saved = {name.removeprefix(_PEFT): t for name, t in load_state_dict(file).items() if not _UNUSED.search(name)}
        low_rank = {name: saved.pop(name) for name in list(saved) if ".lora_" in name}
        token_rows = {name.removesuffix(_TOKEN_ROWS): saved.pop(name) for name in list(saved) if _TOKEN_ROWS in name}
        # The rest replace the base's: modules_to_save, trained biases, and embeddings with added tokens.
        whole = {_stored_name(_WRAPPERS.sub("", name), tensors): tensor for name, tensor in saved.items()}
        refuse_faulty_tensors(adapter, (), (), whole.keys() - tensors.keys())
        tensors |= whole
        for copy, original in ties.items():
            # A resized head saves its bias under one of its two names.
            if copy in whole and original not in whole and whole[copy].ndim == 1:
                tensors[original] = whole[copy]
        for layer, rows in token_rows.items():
            name = _stored_name(f"{layer}.weight", tensors)
            table = ties.get(name, name)
            for each in {name, *(copy for copy in ties if ties[copy] == name)}:
                tensors[each] = tensors[each].index_copy(0, _trained_tokens(config, table), rows.to(tensors[each]))
        tensors |= _merged(tensors, low_rank, config, adapter, device, dtype)
    return tensors, all(tensors[name] is tensor for name, tensor in tied.items())


def _stored_name(name: str, tensors: Mapping[str, Tensor]) -> str:
    """A network's body has one part less in its names than the network with its head, and either may be saved."""
    if name in tensors:
        return name
    near = [each for each in tensors if name == each.partition(".")[2] or each == name.partition(".")[2]]
    return near[0] if len(near) == 1 else name


def _trained_tokens(config: Any, table: str) -> Tensor:
    given = config.trainable_token_indices
    if isinstance(given, dict):
        given = next(ids for layer, ids in given.items() if table.endswith(f"{layer}.weight"))
    return torch.tensor(given)


def _merged(
    tensors: Mapping[str, Tensor],
    low_rank: Mapping[str, Tensor],
    config: Any,
    adapter: Path,
    device: torch.device,
    dtype: torch.dtype,
) -> dict[str, Tensor]:
    """peft only warns of tensors that fit nowhere, which would leave the plain model under the adapter's name."""
    from peft import PeftModel, get_peft_model_state_dict, set_peft_model_state_dict

    layers = {name.partition(".lora_")[0] for name in low_rank}
    stored = {layer: _stored_name(f"{layer}.weight", tensors).removesuffix(".weight") for layer in sorted(layers)}
    unknown = [layer for layer, name in stored.items() if f"{name}.weight" not in tensors]
    refuse_faulty_tensors(adapter, _left_out(config, tensors, set(stored.values())), (), unknown)
    stand_in = nn.Module()
    for layer, name in stored.items():
        own = {key: tensors[f"{name}.{key}"] for key in ("weight", "bias") if f"{name}.{key}" in tensors}
        own = {key: tensor.to(device, dtype, copy=True) for key, tensor in own.items()}
        _attach(stand_in, layer, _layer(own, f"{layer}.lora_embedding_A" in low_rank, config.fan_in_fan_out))
    applied = ("modules_to_save", "trainable_token_indices", "exclude_modules", "layers_to_transform", "layers_pattern")
    only = {"target_modules": "|".join(map(re.escape, stored)), "bias": "none", "ensure_weight_tying": False}
    wrapped = PeftModel(stand_in, replace(config, task_type=None, **dict.fromkeys(applied), **only))
    given = {_PEFT + name: tensor for name, tensor in low_rank.items()}
    expected = get_peft_model_state_dict(wrapped, save_embedding_layers=False)
    require_shapes(adapter, *({name: tensor.shape for name, tensor in each.items()} for each in (expected, given)))
    set_peft_model_state_dict(wrapped, given)
    merged = wrapped.merge_and_unload()
    return {
        f"{name}.{key}": tensor
        for layer, name in stored.items()
        for key, tensor in merged.get_submodule(layer).state_dict().items()
    }


def _left_out(config: Any, tensors: Mapping[str, Tensor], adapted: set[str]) -> list[str]:
    """Those of the base's numbered layers that the adapter's config names and its file lacks."""
    from peft.tuners.tuners_utils import check_target_module_exists

    layers = {name.removesuffix(".weight") for name, tensor in tensors.items() if tensor.ndim == 2} - adapted
    numbered = (layer for layer in layers if re.search(r"\.\d+\.", layer))
    return [f"{layer}.lora_A.weight" for layer in numbered if check_target_module_exists(config, layer)]


def _layer(tensors: Mapping[str, Tensor], is_embedding: bool, is_transposed: bool) -> nn.Module:
    rows, columns = tensors["weight"].shape
    with torch.device("meta"):
        if is_embedding:
            layer: nn.Module = nn.Embedding(rows, columns)
        elif is_transposed and "bias" in tensors:
            layer = Conv1D(columns, rows)
        else:
            layer = nn.Linear(columns, rows, bias="bias" in tensors)
    layer.load_state_dict(tensors, assign=True)
    return layer


def _attach(root: nn.Module, path: str, layer: nn.Module) -> None:
    def child(parent: nn.Module, name: str) -> nn.Module:
        if not hasattr(parent, name):
            parent.add_module(name, nn.Module())
        return parent.get_submodule(name)

    *parents, name = path.split(".")
    reduce(child, parents, root).add_module(name, layer)
