"""Telling a checkpoint's family from its files, and translating those for the transformers class that runs it.

No checkpoint's own code is ever run: LLaDA's and Dream's no longer load on transformers 5.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from care_eval.errors import UserError
from care_eval.models.mdlm import mdlm_config
from care_eval.planning.checkpoints import descends_from_diffullama, is_autoregressive
from care_eval.planning.conventions import named, stated_block_size
from care_eval.study.declarations.family import ARCHITECTURES, FAMILIES, ModelFamily
from care_eval.study.specs import ModelSpec

Json = Mapping[str, Any]

# Of a family's config, KEYS are passed on to the stock class, NEEDS must hold, and LACKS must be off.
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

#: Each stored name begins with `model.transformer.`.
#: The top-level ff_out is the head; a block's ff_out is its down projection.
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
_LLADA2_KEYS = (
    *("vocab_size", "hidden_size", "intermediate_size", "moe_intermediate_size", "num_hidden_layers", "head_dim"),
    *("num_attention_heads", "num_key_value_heads", "max_position_embeddings", "rms_norm_eps", "hidden_act"),
    *("num_experts_per_tok", "n_group", "topk_group", "routed_scaling_factor", "first_k_dense_replace"),
)
_LLADA2_LACKS = ("use_bias", "use_qkv_bias", "rope_scaling", "use_sliding_window", "norm_head")
_LLADA2_TENSORS = {
    "word_embeddings": "embed_tokens",
    "attention.dense": "self_attn.o_proj",
    "attention.query_layernorm": "self_attn.q_norm",
    "attention.key_layernorm": "self_attn.k_norm",
    "mlp.gate.expert_bias": "mlp.gate.e_score_correction_bias",
}


def family_of(model: ModelSpec, folder: Path, raw: Json) -> str:
    """The family that config.json shows. A declared one must be possible for it. `folder` is the tokenizer's."""
    possible = _possible_families(model, folder, raw)
    if model.family not in ("auto", *possible):
        raise UserError(
            f"{model.name} is given as {model.family}, but its config.json shows {possible[0]}. Correct it."
        )
    found = possible[0] if model.family == "auto" else model.family
    # dLLM's bd3lm checkpoints have the very files of its MDLM ones, so only a name tells them apart.
    hint = named(model, raw, r"bd3[-_]?lm")
    if hint and not FAMILIES[found].block_size and found != "autoregressive":
        raise UserError(
            f"{model.name} has bd3lm in the name {hint.string!r}, so it is a block-diffusion model, which its files "
            "do not show. Name the model that it came from, as in bd3lm-qwen-06b=FOLDER, or give its entry a "
            "block_size. If it is none, copy it to a folder of another name."
        )
    return found


def _possible_families(model: ModelSpec, folder: Path, raw: Json) -> list[str]:
    """The likeliest comes first."""
    architecture, model_type = next(iter(raw.get("architectures") or ["none"])), raw.get("model_type")
    if architecture in ARCHITECTURES or model_type == "mdlm":
        shown = ARCHITECTURES.get(architecture, "mdlm")
        if not shown.startswith("a2d"):
            return [shown]
        in_blocks = shown.replace("a2d", "bd3lm")
        return [in_blocks, shown] if model.block_size else [shown, in_blocks]
    if descends_from_diffullama(raw):
        return ["diffullama"]
    if is_autoregressive(raw):
        # Nothing in a stock decoder's files says whether it was trained on for diffusion.
        if model.family == "auto":
            raise UserError(
                f"{model.name} has the files of an autoregressive model. Run it with the strategy autoregressive; "
                "or, if it is a diffusion model, say which, as in diffullama-7b=FOLDER."
            )
        return [*(name for name, family in FAMILIES.items() if family.stock_type == str(model_type)), "autoregressive"]
    if model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        templates = [file for name in ("chat_template.jinja", "tokenizer_config.json") for file in folder.glob(name)]
        chat = any(b"[/Answer]" in file.read_bytes() for file in templates)
        return ["bert_chat", "masked_lm"] if chat else ["masked_lm", "bert_chat"]
    raise UserError(f"{model.name} has the unknown architecture {architecture}. Load it through a plug-in.")


def block_size_in(model: ModelSpec, family: str, raw: Json) -> int:
    """0 for a family with full attention."""
    if not (size := stated_block_size(model, family, raw)):
        if model.block_size:
            raise UserError(f"{model.name} is of the family {family}, which has no blocks. Remove its block_size.")
        return 0
    if model.block_size not in (None, size):
        raise UserError(f"{model.name} has a canvas_length of {size}. State that as its block_size, or none.")
    # SDAR's variants for other block sizes differ from it in their names alone.
    hint = named(model, raw, r"[-_]b(\d+)\b") if family == "sdar" and not model.block_size else None
    if hint and int(hint[1]) != size:
        raise UserError(
            f"The name {hint.string!r} suggests blocks of {hint[1]}, but its files give {size}. "
            f"State block_size for {model.name} under `models` in config.yaml."
        )
    return size


def translated_config(family: ModelFamily, raw: Json) -> Any:
    """The config for the family's class, or None where transformers reads config.json as it is."""
    if family.stock_type is None:
        own = {"llada": _llada_config, "llada_moe": _llada_moe_config, "llada2": _llada2_config, "mdlm": mdlm_config}
        return own[family.name](raw) if family.name in own else None
    # One explicit mask serves all layers, and would override a window.
    _require_keys(raw, {}, ("use_sliding_window", "use_mrope"))
    dropped = ("auto_map", "architectures", "model_type", "transformers_version", "is_causal", "attn_implementation")
    kept = {key: value for key, value in raw.items() if key not in dropped}
    return transformers.AutoConfig.for_model(family.stock_type, **kept | {"use_cache": False})


def _llada_config(raw: Json) -> Any:
    """LLaDA's own code rotates queries and keys in float32, so in bfloat16 near ties can fall differently here."""
    _require_keys(raw, _LLADA_NEEDS, _LLADA_LACKS)
    return transformers.LlamaConfig(
        **{stock: raw[own] for own, stock in _LLADA_KEYS.items()},
        num_key_value_heads=raw.get("n_kv_heads") or raw["n_heads"],
        **_shared_keys(raw),
    )


def _llada_moe_config(raw: Json) -> Any:
    """The router keeps its top weights as they are; renormalising them would change every logit."""
    defaults = {"partial_rotary_factor": 1, "moe_router_score_function": "softmax"}
    given = {key: value for key, value in raw.items() if value is not None}
    _require_keys(defaults | given, {"qk_layernorm": True, **defaults}, _MOE_LACKS)
    layers = raw.get("moe_layer_freq")
    if layers is not None and set(layers if isinstance(layers, list) else [layers]) != {1}:
        raise UserError("config.json has dense layers in moe_layer_freq, which the stock class lacks. Use a plug-in.")
    optional = ("hidden_act", "head_dim", "attention_bias", "tie_word_embeddings")
    return transformers.Qwen3MoeConfig(
        **{key: raw[key] for key in _MOE_KEYS},
        **{key: given[key] for key in optional if key in given},
        moe_intermediate_size=raw["expert_intermediate_size"],
        norm_topk_prob=False,
        **_shared_keys(raw),
    )


def _llada2_config(raw: Json) -> Any:
    """The authors' network always applies the norms of queries and keys, though their config class says otherwise."""
    needed = {"score_function": "sigmoid", "use_qk_norm": True}
    _require_keys({"use_qk_norm": True, **raw}, needed, _LLADA2_LACKS)
    shared = _shared_keys(raw)
    rotated = {"partial_rotary_factor": raw.get("partial_rotary_factor", 0.5)}
    shared["rope_parameters"] = rotated | shared["rope_parameters"]
    return transformers.Glm4MoeConfig(
        **{key: raw[key] for key in _LLADA2_KEYS},
        n_routed_experts=raw["num_experts"],
        n_shared_experts=raw["num_shared_experts"],
        tie_word_embeddings=bool(raw.get("tie_word_embeddings")),
        norm_topk_prob=True,
        use_qk_norm=True,
        **shared,
    )


def _shared_keys(raw: Json) -> dict[str, Any]:
    rope = raw.get("rope_parameters") or {"rope_type": "default", "rope_theta": float(raw["rope_theta"])}
    return {"rope_parameters": rope, "use_cache": False, "bos_token_id": None, "eos_token_id": None}


def _require_keys(raw: Json, values: Json, switched_off: tuple[str, ...]) -> None:
    """The stock class would ignore these keys, and compute another network's logits without a word."""
    wrong = [key for key, value in values.items() if raw.get(key) != value] + [k for k in switched_off if raw.get(k)]
    if wrong:
        raise UserError(
            f"config.json has {wrong[0]} = {raw.get(wrong[0])!r}, which the stock class cannot compute. "
            "Load this model through a plug-in."
        )


@contextmanager
def renamed_tensors(family: ModelFamily) -> Iterator[dict[str, Any]]:
    """Within it, `from_pretrained` with the options that it gives finds the family's tensors under their own names."""
    if family.name == "llada":
        pairs = (_renaming(f"model.transformer.{stored}", stock) for stored, stock in _LLADA_TENSORS.items())
        yield {"key_mapping": dict(pairs)}
    elif family.name == "llada2":
        with _llada2_conversions():
            yield {}
    else:
        yield {}


def stored_name(family: ModelFamily, name: str) -> str:
    """The name under which the family's checkpoints keep a tensor of the stock class."""
    if family.name == "llada":
        for stored, stock in _LLADA_TENSORS.items():
            name = re.sub(*_renaming(stock, f"model.transformer.{stored}"), name)
    return name


def _renaming(old: str, new: str) -> tuple[str, str]:
    return "^" + re.escape(f"{old}.weight").replace("N", r"(\d+)") + "$", f"{new}.weight".replace("N", r"\1")


@contextmanager
def _llada2_conversions() -> Iterator[None]:
    """`key_mapping` cannot split the fused queries, keys and values. transformers keeps these for the whole process."""
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping as conversions_of
    from transformers.conversion_mapping import register_checkpoint_conversion_mapping as register
    from transformers.core_model_loading import Split, WeightConverter, WeightRenaming

    parts = [f"self_attn.{name}_proj.weight" for name in "qkv"]
    own: list[Any] = [WeightRenaming(stored, stock) for stored, stock in _LLADA2_TENSORS.items()]
    own.append(WeightConverter("attention.query_key_value.weight", parts, operations=[Split(dim=0)]))
    usual = conversions_of("glm4_moe")
    register("glm4_moe", own + conversions_of("glm4_moe"), overwrite=True)
    try:
        yield
    finally:
        register("glm4_moe", usual, overwrite=True)
