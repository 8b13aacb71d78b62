"""LLaDA2's config and tensors, translated for transformers' Glm4Moe."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import transformers

from care_eval.models.loading.stock_configs import Json, require_keys, shared_keys

_COPIED = (
    *("vocab_size", "hidden_size", "intermediate_size", "moe_intermediate_size", "num_hidden_layers", "head_dim"),
    *("num_attention_heads", "num_key_value_heads", "max_position_embeddings", "rms_norm_eps", "hidden_act"),
    *("num_experts_per_tok", "n_group", "topk_group", "routed_scaling_factor", "first_k_dense_replace"),
)
_LACKS = ("use_bias", "use_qkv_bias", "rope_scaling", "use_sliding_window", "norm_head")
_RENAMED = {
    "word_embeddings": "embed_tokens",
    "attention.dense": "self_attn.o_proj",
    "attention.query_layernorm": "self_attn.q_norm",
    "attention.key_layernorm": "self_attn.k_norm",
    "mlp.gate.expert_bias": "mlp.gate.e_score_correction_bias",
}


def config(raw: Json) -> Any:
    """The authors' network always applies the norms of queries and keys, though their config class says otherwise."""
    needed = {"score_function": "sigmoid", "use_qk_norm": True}
    require_keys({"use_qk_norm": True, **raw}, needed, _LACKS)
    shared = shared_keys(raw)
    shared["rope_parameters"] = {
        "partial_rotary_factor": raw.get("partial_rotary_factor", 0.5),
        **shared["rope_parameters"],
    }
    return transformers.Glm4MoeConfig(
        **{key: raw[key] for key in _COPIED},
        n_routed_experts=raw["num_experts"],
        n_shared_experts=raw["num_shared_experts"],
        tie_word_embeddings=bool(raw.get("tie_word_embeddings")),
        norm_topk_prob=True,
        use_qk_norm=True,
        **shared,
    )


@contextmanager
def conversions() -> Iterator[None]:
    """`key_mapping` cannot split the fused queries, keys and values. transformers keeps these for the whole process."""
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping as conversions_of
    from transformers.conversion_mapping import register_checkpoint_conversion_mapping as register
    from transformers.core_model_loading import Split, WeightConverter, WeightRenaming

    parts = [f"self_attn.{name}_proj.weight" for name in "qkv"]
    own: list[Any] = [WeightRenaming(stored, stock) for stored, stock in _RENAMED.items()]
    own.append(WeightConverter("attention.query_key_value.weight", parts, operations=[Split(dim=0)]))
    usual = conversions_of("glm4_moe")
    register("glm4_moe", own + conversions_of("glm4_moe"), overwrite=True)
    try:
        yield
    finally:
        register("glm4_moe", usual, overwrite=True)
