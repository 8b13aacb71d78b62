"""Diffusion checkpoints' config.json files, translated for the stock transformers classes that fit them."""

import re
from collections.abc import Mapping
from typing import Any

import transformers

from care_eval.errors import UserError

Json = Mapping[str, Any]

_LLADA_KEYS = {
    "d_model": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "mlp_hidden_size": "intermediate_size",
    "embedding_size": "vocab_size",
    "max_sequence_length": "max_position_embeddings",
    "weight_tying": "tie_word_embeddings",
    "rms_norm_eps": "rms_norm_eps",
}
_LLADA_NEEDS = {
    "block_type": "llama",
    "layer_norm_type": "rms",
    "activation_type": "silu",
    "block_group_size": 1,
    "rope": True,
}
_LLADA_LACKS = (
    *("alibi", "attention_layer_norm", "input_emb_norm", "scale_logits"),
    *("include_bias", "include_qkv_bias", "multi_query_attention", "clip_qkv"),
)
_MOE_KEYS = (
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"),
    *("num_experts", "num_experts_per_tok", "max_position_embeddings", "rms_norm_eps"),
)
_MOE_LACKS = (
    *("shared_expert_intermediate_size", "num_shared_experts", "moe_router_enable_expert_bias"),
    *("clip_qkv", "rope_scaling", "norm_topk_prob"),
)

#: After `model.transformer.`. The top-level ff_out is the head; a block's ff_out is its down projection.
_LLADA_TENSORS = {
    "wte": "model.embed_tokens",
    "ln_f": "model.norm",
    "ff_out": "lm_head",
    "blocks.N.attn_norm": "model.layers.N.input_layernorm",
    "blocks.N.q_proj": "model.layers.N.self_attn.q_proj",
    "blocks.N.k_proj": "model.layers.N.self_attn.k_proj",
    "blocks.N.v_proj": "model.layers.N.self_attn.v_proj",
    "blocks.N.attn_out": "model.layers.N.self_attn.o_proj",
    "blocks.N.ff_norm": "model.layers.N.post_attention_layernorm",
    "blocks.N.ff_proj": "model.layers.N.mlp.gate_proj",
    "blocks.N.up_proj": "model.layers.N.mlp.up_proj",
    "blocks.N.ff_out": "model.layers.N.mlp.down_proj",
}


def _renaming(old: str, new: str) -> tuple[str, str]:
    return "^" + re.escape(f"{old}.weight").replace("N", r"(\d+)") + "$", f"{new}.weight".replace("N", r"\1")


LLADA_KEY_MAPPING = dict(_renaming(f"model.transformer.{old}", new) for old, new in _LLADA_TENSORS.items())


def llada_stored_name(name: str) -> str:
    """A stock tensor name as the checkpoint spells it, for error messages."""
    for stored, stock in _LLADA_TENSORS.items():
        name = re.sub(*_renaming(stock, f"model.transformer.{stored}"), name)
    return name


def llada_config(raw: Json) -> Any:
    require_keys(raw, _LLADA_NEEDS, _LLADA_LACKS)
    return transformers.LlamaConfig(
        **{stock: raw[own] for own, stock in _LLADA_KEYS.items()},
        num_key_value_heads=raw.get("n_kv_heads") or raw["n_heads"],
        **shared_keys(raw),
    )


def llada_moe_config(raw: Json) -> Any:
    """The router keeps its top weights as they are; renormalising them would change every logit."""
    defaults = {"partial_rotary_factor": 1, "moe_router_score_function": "softmax"}
    given = {key: value for key, value in raw.items() if value is not None}
    require_keys(defaults | given, {"qk_layernorm": True, **defaults}, _MOE_LACKS)
    layers = raw.get("moe_layer_freq")
    if layers is not None and set(layers if isinstance(layers, list) else [layers]) != {1}:
        raise UserError("config.json has dense layers in moe_layer_freq, which the stock class lacks. Use a plug-in.")
    return transformers.Qwen3MoeConfig(
        **{key: raw[key] for key in _MOE_KEYS},
        **{
            key: given[key]
            for key in ("hidden_act", "head_dim", "attention_bias", "tie_word_embeddings")
            if key in given
        },
        moe_intermediate_size=raw["expert_intermediate_size"],
        norm_topk_prob=False,
        **shared_keys(raw),
    )


def decoder_config(config_class: Any, raw: Json) -> Any:
    """For checkpoints whose keys are the stock class's already."""
    # One explicit mask serves all layers, and would override a window.
    require_keys(raw, {}, ("use_sliding_window", "use_mrope"))
    own = ("auto_map", "architectures", "model_type", "transformers_version", "is_causal", "attn_implementation")
    return config_class(**{key: value for key, value in raw.items() if key not in own} | {"use_cache": False})


def shared_keys(raw: Json) -> dict[str, Any]:
    rope = raw.get("rope_parameters") or {"rope_type": "default", "rope_theta": float(raw["rope_theta"])}
    return {"rope_parameters": rope, "use_cache": False, "bos_token_id": None, "eos_token_id": None}


def require_keys(raw: Json, values: Json, switched_off: tuple[str, ...]) -> None:
    """The stock class would ignore these keys, and compute another network's logits without a word."""
    wrong = [key for key, value in values.items() if raw.get(key) != value] + [k for k in switched_off if raw.get(k)]
    if wrong:
        raise UserError(
            f"config.json has {wrong[0]} = {raw.get(wrong[0])!r}, which the stock class cannot compute. "
            "Load this model through a plug-in."
        )
