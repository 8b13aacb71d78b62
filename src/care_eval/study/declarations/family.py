"""What planning knows of a model family without transformers. models/loading/families.py adds how each is loaded."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Traits(NamedTuple):
    #: Whether output row i predicts token i + 1.
    shift: bool = False
    #: Of a block-diffusion family, where neither the registry nor config.json has it.
    block_size: int = 0
    #: Why it can run neither a cache nor a shadow block.
    whole_passes: str = ""
    #: They end a text, besides the tokenizer's own.
    stop_tokens: tuple[str, ...] = ()
    #: What its authors tell the chat template of thinking, if anything.
    thinking: bool | None = None


_ENCODER = Traits(whole_passes="it is an encoder, whose class takes no kept keys and no further rows")
_QWEN = Traits(stop_tokens=("<|endoftext|>", "<|im_end|>"))
_LING = Traits(stop_tokens=("<|endoftext|>", "<|role_end|>"))
_TRAITS = {
    "plugin": Traits(whole_passes="a plug-in model is given whole sequences"),
    **dict.fromkeys(("masked_lm", "mdlm"), _ENCODER),
    "bert_chat": _ENCODER._replace(stop_tokens=("[PAD]",)),
    **dict.fromkeys(("diffullama", "autoregressive"), Traits(shift=True)),
    "llada": Traits(stop_tokens=("<|endoftext|>", "<|eot_id|>")),
    "llada_moe": _LING,
    "llada2": _LING._replace(block_size=32),
    "dream": _QWEN._replace(shift=True),
    "a2d_qwen2": _QWEN,
    "a2d_qwen3": _QWEN._replace(thinking=False),
    "sdar": _QWEN._replace(block_size=4),
    "fast_dllm_v2": _QWEN._replace(shift=True, block_size=32),
    "bd3lm_qwen2": _QWEN._replace(block_size=32),
    "bd3lm_qwen3": _QWEN._replace(block_size=32, thinking=False),
}

#: Families by architecture, because dense and MoE LLaDA share a model_type.
ARCHITECTURES = {
    "LLaDAModelLM": "llada",
    "LLaDAMoEModel": "llada_moe",
    "LLaDAMoEModelLM": "llada_moe",
    "DreamModel": "dream",
    "A2DQwen2LMHeadModel": "a2d_qwen2",
    "A2DQwen3LMHeadModel": "a2d_qwen3",
    "MDLM": "mdlm",
    "SDARForCausalLM": "sdar",
    "LLaDA2MoeModelLM": "llada2",
    "Fast_dLLM_QwenForCausalLM": "fast_dllm_v2",
}


def traits_of(family: str) -> Traits:
    return _TRAITS.get(family, Traits())


def has_mdlm_layout(config: Mapping[str, Any]) -> bool:
    """Of a checkpoint's config.json."""
    return config.get("model_type") == "mdlm" or config.get("architectures") == ["MDLM"]
