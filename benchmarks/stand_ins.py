"""A Llama's weights in LLaDA's layout: real sizes for a CPU, though it was never trained to fill masks."""

import json
import shutil
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from care_eval.models.downloads import download_model
from care_eval.planning.registry import Registry

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def in_llada_names(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in tensors.items():
        for stock, own in [
            *[("embed_tokens", "wte"), ("model.norm", "ln_f"), ("lm_head", "ff_out"), ("layers", "blocks")],
            *[("input_layernorm", "attn_norm"), ("post_attention_layernorm", "ff_norm"), ("o_proj", "attn_out")],
            *[("gate_proj", "ff_proj"), ("down_proj", "ff_out"), ("self_attn.", ""), ("mlp.", ""), ("model.", "")],
        ]:
            name = name.replace(stock, own)
        renamed[f"model.transformer.{name}"] = tensor
    return renamed


def llada_json(llama: dict[str, Any], mask: int, end: int) -> dict[str, Any]:
    """A Llama config in LLaDA's keys."""
    return {
        "architectures": ["LLaDAModelLM"],
        "model_type": "llada",
        "d_model": llama["hidden_size"],
        "n_layers": llama["num_hidden_layers"],
        "n_heads": llama["num_attention_heads"],
        "n_kv_heads": llama["num_key_value_heads"],
        "mlp_hidden_size": llama["intermediate_size"],
        "mlp_ratio": 4,
        **dict.fromkeys(("embedding_size", "vocab_size"), llama["vocab_size"]),
        "max_sequence_length": llama["max_position_embeddings"],
        **{key: llama[key] for key in ("rope_theta", "rms_norm_eps")},
        **{"block_type": "llama", "layer_norm_type": "rms", "activation_type": "silu", "block_group_size": 1},
        **{"rope": True, "alibi": False, "weight_tying": False, "include_bias": False},
        **{"mask_token_id": mask, "eos_token_id": end, "pad_token_id": end},
    }


def smollm_as_llada(folder: Path) -> Path:
    original = download_model(Registry().resolve(SMOLLM), None)
    tensors = load_file(original / "model.safetensors")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    save_file(in_llada_names(tensors), folder / "model.safetensors")
    config = llada_json(json.loads((original / "config.json").read_text()), mask=16, end=2)
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(original / name, folder / name)
    return folder
