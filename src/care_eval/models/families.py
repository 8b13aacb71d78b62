"""Diffusion checkpoints' config.json files, translated for the stock transformers classes that fit them."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from care_eval.errors import UserError
from care_eval.models.mdlm import load_mdlm, mdlm_config
from care_eval.planning.checkpoints import descends_from_diffullama, is_autoregressive
from care_eval.planning.conventions import named
from care_eval.study.declarations.family import ARCHITECTURES, traits_of
from care_eval.study.specs import ModelSpec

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


def llada2_config(raw: Json) -> Any:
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
def llada2_conversions() -> Iterator[None]:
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


@dataclass(frozen=True)
class ModelFamily:
    #: The name of the transformers class.
    network: str
    #: None where transformers reads config.json as it is.
    translate: Callable[[Json], Any] | None = None
    #: Whether the class is causal unless it is given a full attention mask.
    opens_attention: bool = False
    shift: bool = False
    starts_with_bos: bool = False
    mask_token: str | None = None
    mask_id: int | None = None
    stop_text: str | None = None
    #: What its authors end a prompt with, right after the assistant's name, for a model that thinks.
    opens_thought: str = ""
    #: Where the authors' limit is below the config's.
    context: int | None = None
    #: The tokenizer class for vocab.json and merges.txt, where the checkpoint names remote code instead.
    remote_tokenizer: str | None = None
    load_options: dict[str, Any] = field(default_factory=dict)
    #: Loads a network that transformers has no class for.
    own_network: Callable[..., Any] | None = None
    #: Whether the text stands within the special tokens that the tokenizer adds.
    framed: bool = False
    mask_is_last: bool = False
    #: This and `shift` are its declared `Traits`.
    block_size: int = 0
    #: Whether its blocks are counted from the prompt's end, and not from position 0.
    from_prompt_end: bool = False
    #: What must hold while its weights are read.
    while_loading: Callable[[], AbstractContextManager[Any]] = nullcontext

    @property
    def causal(self) -> bool:
        return self.network.endswith("ForCausalLM") and not self.opens_attention


def _adapted(name: str, **conventions: Any) -> ModelFamily:
    def translate(raw: Json) -> Any:
        return decoder_config(getattr(transformers, f"{name}Config"), raw)

    return ModelFamily(f"{name}ForCausalLM", translate, opens_attention=True, **conventions)


_qwen = partial(_adapted, mask_token="<|mask|>", remote_tokenizer="Qwen2Tokenizer")
_llada = partial(ModelFamily, opens_attention=True, remote_tokenizer="PreTrainedTokenizerFast")
_mdlm = partial(ModelFamily, "", mdlm_config, own_network=load_mdlm)
# Checkpoints from pretraining also hold the heads of other objectives.
_ENCODER = {"spare_tensors": ("pooler", "seq_relationship", "sop_classifier", "position_ids")}
_GPT2 = {"spare_tensors": (".attn.bias", "masked_bias")}

_LOADED_AS = {
    "llada": _llada(
        "LlamaForCausalLM",
        llada_config,
        mask_token="<|mdm_mask|>",
        load_options={"key_mapping": LLADA_KEY_MAPPING, "stored_name": llada_stored_name},
    ),
    "llada_moe": _llada(
        "Qwen3MoeForCausalLM",
        llada_moe_config,
        mask_token="<|mask|>",
    ),
    "dream": _qwen("Qwen2", starts_with_bos=True, context=2048),
    "diffullama": _adapted("Llama", starts_with_bos=True, mask_id=811),
    "a2d_qwen2": _qwen("Qwen2"),
    "a2d_qwen3": _qwen("Qwen3"),
    "sdar": _qwen("Qwen3", mask_token="<|MASK|>", opens_thought="<think>\n"),
    "llada2": _llada(
        "Glm4MoeForCausalLM",
        llada2_config,
        mask_token="<|mask|>",
        while_loading=llada2_conversions,
    ),
    "fast_dllm_v2": _qwen("Qwen2", mask_token="|<MASK>|"),
    "bd3lm_qwen2": _qwen("Qwen2", from_prompt_end=True),
    "bd3lm_qwen3": _qwen("Qwen3", from_prompt_end=True),
    # Encoders keep their ordinary mask: a full one would override ModernBERT's local attention.
    "bert_chat": ModelFamily("AutoModelForMaskedLM", stop_text="[/Answer]", load_options=_ENCODER),
    "masked_lm": ModelFamily("AutoModelForMaskedLM", framed=True, load_options=_ENCODER),
    "mdlm": _mdlm(starts_with_bos=True, mask_is_last=True, remote_tokenizer="GPT2Tokenizer"),
    "autoregressive": ModelFamily("AutoModelForCausalLM", framed=True, load_options=_GPT2),
}
FAMILIES = {
    name: replace(family, shift=traits_of(name).shift, block_size=traits_of(name).block_size)
    for name, family in _LOADED_AS.items()
}


def block_size_in(model: ModelSpec, family: str, raw: Json) -> int:
    """0 for a family with full attention."""
    usual = FAMILIES[family].block_size
    if model.block_size and not usual:
        raise UserError(f"{model.name} is of the family {family}, which has no blocks. Remove its block_size.")
    size = model.block_size or (usual and (raw.get("block_size") or raw.get("bd_size") or usual))
    # SDAR's variants for other block sizes differ from it in their names alone.
    hint = named(model, raw, r"[-_]b(\d+)\b") if family == "sdar" and not model.block_size else None
    if hint and int(hint[1]) != size:
        raise UserError(
            f"The name {hint.string!r} suggests blocks of {hint[1]}, but its files give {size}. "
            f"State block_size for {model.name} under `models` in config.yaml."
        )
    return int(size)


def family_of(model: ModelSpec, folder: Path, raw: Json) -> str:
    """The family that config.json shows. A declared one must be possible for it. `folder` is the tokenizer's."""
    architecture = next(iter(raw.get("architectures") or ["none"]))
    found = _family_of(model, folder, raw, architecture)
    # dLLM's bd3lm checkpoints have the very files of its MDLM ones, so only a name tells them apart.
    hint = named(model, raw, r"bd3[-_]?lm")
    if hint and not FAMILIES[found].block_size and found != "autoregressive":
        raise UserError(
            f"{model.name} has bd3lm in the name {hint.string!r}, so it is a block-diffusion model, which its files "
            "do not show. Name the model that it came from, as in bd3lm-qwen-06b=FOLDER, or give its entry a "
            "block_size. If it is none, copy it to a folder of another name."
        )
    return found


def _family_of(model: ModelSpec, folder: Path, raw: Json, architecture: str) -> str:
    if architecture in ARCHITECTURES or raw.get("model_type") == "mdlm":
        possible = [ARCHITECTURES.get(architecture, "mdlm")]
        if possible[0].startswith("a2d"):
            possible.insert(not model.block_size, possible[0].replace("a2d", "bd3lm"))
    elif descends_from_diffullama(dict(raw)):
        possible = ["diffullama"]
    elif is_autoregressive(dict(raw)):
        # Nothing in a stock decoder's files says whether it was trained on for diffusion.
        adapted = {"llama": ["diffullama"], "qwen3": ["a2d_qwen3", "sdar", "bd3lm_qwen3"]}
        adapted["qwen2"] = ["dream", "a2d_qwen2", "fast_dllm_v2", "bd3lm_qwen2"]
        possible = [*adapted.get(str(raw.get("model_type")), []), "autoregressive"]
        if model.family == "auto":
            raise UserError(
                f"{model.name} has the files of an autoregressive model. Run it with the strategy autoregressive; "
                "or, if it is a diffusion model, say which, as in diffullama-7b=FOLDER."
            )
    elif raw.get("model_type") in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        templates = [file for name in ("chat_template.jinja", "tokenizer_config.json") for file in folder.glob(name)]
        chat = any(b"[/Answer]" in file.read_bytes() for file in templates)
        possible = ["bert_chat", "masked_lm"] if chat else ["masked_lm", "bert_chat"]
    else:
        raise UserError(f"{model.name} has the unknown architecture {architecture}. Load it through a plug-in.")

    if model.family not in ("auto", *possible):
        raise UserError(
            f"{model.name} is given as {model.family}, but its config.json shows {possible[0]}. Correct it."
        )
    return possible[0] if model.family == "auto" else model.family
