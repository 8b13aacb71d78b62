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


_ENCODER = Traits(whole_passes="it is an encoder, whose class takes no kept keys and no further rows")
_TRAITS = {
    "plugin": Traits(whole_passes="a plug-in model is given whole sequences"),
    **dict.fromkeys(("masked_lm", "bert_chat", "mdlm"), _ENCODER),
    **dict.fromkeys(("dream", "diffullama", "autoregressive"), Traits(shift=True)),
    "sdar": Traits(block_size=4),
    "fast_dllm_v2": Traits(shift=True, block_size=32),
    **dict.fromkeys(("llada2", "bd3lm_qwen2", "bd3lm_qwen3"), Traits(block_size=32)),
}


def traits_of(family: str) -> Traits:
    return _TRAITS.get(family, Traits())


def has_mdlm_layout(config: Mapping[str, Any]) -> bool:
    """Of a checkpoint's config.json."""
    return config.get("model_type") == "mdlm" or config.get("architectures") == ["MDLM"]
