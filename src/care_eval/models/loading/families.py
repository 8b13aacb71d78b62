"""The model families: which stock class runs each, and its conventions where a registry entry is silent."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from care_eval.errors import UserError
from care_eval.models.loading import llada2, stock_configs
from care_eval.models.loading.configs import descends_from_diffullama, is_autoregressive
from care_eval.models.loading.stock_configs import Json, decoder_config
from care_eval.models.mdlm import load_mdlm, mdlm_config
from care_eval.planning.conventions import named
from care_eval.study.declarations.family import ARCHITECTURES, traits_of
from care_eval.study.specs import ModelSpec


@dataclass(frozen=True)
class Family:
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


def _adapted(name: str, **conventions: Any) -> Family:
    def translate(raw: Json) -> Any:
        return decoder_config(getattr(transformers, f"{name}Config"), raw)

    return Family(f"{name}ForCausalLM", translate, opens_attention=True, **conventions)


_qwen = partial(_adapted, mask_token="<|mask|>", remote_tokenizer="Qwen2Tokenizer")
_llada = partial(Family, opens_attention=True, remote_tokenizer="PreTrainedTokenizerFast")
_mdlm = partial(Family, "", mdlm_config, own_network=load_mdlm)
# Checkpoints from pretraining also hold the heads of other objectives.
_ENCODER = {"spare_tensors": ("pooler", "seq_relationship", "sop_classifier", "position_ids")}
_GPT2 = {"spare_tensors": (".attn.bias", "masked_bias")}

_LOADED_AS = {
    "llada": _llada(
        "LlamaForCausalLM",
        stock_configs.llada_config,
        mask_token="<|mdm_mask|>",
        load_options={"key_mapping": stock_configs.LLADA_KEY_MAPPING, "stored_name": stock_configs.llada_stored_name},
    ),
    "llada_moe": _llada(
        "Qwen3MoeForCausalLM",
        stock_configs.llada_moe_config,
        mask_token="<|mask|>",
    ),
    "dream": _qwen("Qwen2", starts_with_bos=True, context=2048),
    "diffullama": _adapted("Llama", starts_with_bos=True, mask_id=811),
    "a2d_qwen2": _qwen("Qwen2"),
    "a2d_qwen3": _qwen("Qwen3"),
    "sdar": _qwen("Qwen3", mask_token="<|MASK|>", opens_thought="<think>\n"),
    "llada2": _llada(
        "Glm4MoeForCausalLM",
        llada2.config,
        mask_token="<|mask|>",
        while_loading=llada2.conversions,
    ),
    "fast_dllm_v2": _qwen("Qwen2", mask_token="|<MASK>|"),
    "bd3lm_qwen2": _qwen("Qwen2", from_prompt_end=True),
    "bd3lm_qwen3": _qwen("Qwen3", from_prompt_end=True),
    # Encoders keep their ordinary mask: a full one would override ModernBERT's local attention.
    "bert_chat": Family("AutoModelForMaskedLM", stop_text="[/Answer]", load_options=_ENCODER),
    "masked_lm": Family("AutoModelForMaskedLM", framed=True, load_options=_ENCODER),
    "mdlm": _mdlm(starts_with_bos=True, mask_is_last=True, remote_tokenizer="GPT2Tokenizer"),
    "autoregressive": Family("AutoModelForCausalLM", framed=True, load_options=_GPT2),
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
