"""What kind of checkpoint a folder holds, told from its small files and without transformers."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from care_eval.errors import UserError

ADAPTER_FILE, SOFT_MASKING_FILE = "adapter_config.json", "transparency_config.json"
#: Loading takes the first of these that a folder has.
WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt")
#: These quantisers keep their settings in a file of their own, and not in config.json.
_QUANTISED_BY = {
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "hf_quant_config.json": "modelopt",
    "quantization_map.json": "quanto",
}
#: With any of these, what an adapter does is not a change of its layers' weights.
_NOT_MERGEABLE = ("alora_invocation_tokens", "arrow_config", "layer_replication", "target_parameters")

# These count positions from the padding id on, so they hold fewer tokens than they have embeddings.
_OFFSET_POSITIONS = {"roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text"}


def settings_in(folder: Path, name: str, required: bool = False) -> dict[str, Any]:
    """A checkpoint's file as plain JSON, so that the code it may name is never imported. Empty if it is missing."""
    try:
        return dict(json.loads((folder / name).read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, TypeError) as error:
        if isinstance(error, FileNotFoundError) and not required:
            return {}
        raise UserError(f"Cannot read {folder / name}: {error}. Check the folder's files.") from None


def read_config(folder: Path) -> dict[str, Any]:
    return settings_in(folder, "config.json", required=True)


def weight_files(folder: Path) -> list[Path]:
    return [file for pattern in WEIGHT_FILES for file in folder.glob(pattern)]


def has_tokenizer(folder: Path) -> bool:
    return any((folder / name).exists() for name in _TOKENIZER_FILES)


def is_adapter(folder: Path) -> bool:
    if (folder / SOFT_MASKING_FILE).exists():
        return True
    if (folder / ADAPTER_FILE).exists() and weight_files(folder):
        raise UserError(
            f"{folder} holds both a whole model and an adapter, which may or may not be merged into it. "
            "Move one of them to a folder of its own."
        )
    return (folder / ADAPTER_FILE).exists()


class AdapterFacts(NamedTuple):
    #: The base has the name that it had in training: a hub id, a folder, or nothing.
    base: str
    revision: str | None
    soft_masking: bool
    has_tokenizer: bool


def adapter_facts(folder: Path) -> AdapterFacts:
    config = settings_in(folder, ADAPTER_FILE)
    if not config or not any((folder / name).exists() for name in ADAPTER_WEIGHTS):
        raise UserError(f"{folder} lacks {ADAPTER_WEIGHTS[0] if config else ADAPTER_FILE}. Give all that peft saved.")
    kind = config.get("peft_type")
    obstacles = [key for key in _NOT_MERGEABLE if config.get(key)] if kind == "LORA" else [f"the type {kind}"]
    if obstacles:
        raise UserError(
            f"The adapter in {folder} has {obstacles[0]}, and only LoRA and DoRA on whole layers can be run. "
            "Merge it into its base with peft and give that folder, or load it through a plug-in."
        )
    base, soft_masking = str(config.get("base_model_name_or_path") or ""), (folder / SOFT_MASKING_FILE).exists()
    return AdapterFacts(base, config.get("revision"), soft_masking, has_tokenizer(folder))


def refuse_quantised(folder: Path, name: str) -> None:
    config = settings_in(folder, "config.json")
    methods = [method for file, method in _QUANTISED_BY.items() if (folder / file).exists()]
    if not weight_files(folder) and any(folder.glob("*.gguf")):
        methods.insert(0, "GGUF")
    # MLX writes the second key, and early releases of compressed-tensors the third.
    for key in ("compression_config", "quantization", "quantization_config"):
        if (settings := config.get(key)) and isinstance(settings, dict):
            unnamed = "bitsandbytes" if "load_in_8bit" in settings else f"{key} in config.json"
            methods.insert(0, settings.get("quant_method") or unnamed)
    if method := methods[0] if methods else _packed_type(folder):
        raise quantised(name, method)


def _packed_type(folder: Path) -> str | None:
    """Some tools write no settings, and transformers would read their integers as weights."""
    for file in folder.glob(WEIGHT_FILES[0]):
        # A damaged file is left for loading to name.
        with suppress(OSError, SafetensorError), safe_open(file, "numpy") as tensors:
            weights = (name for name in tensors.keys() if "weight" in name)  # noqa: SIM118 - not a dict
            if packed := {tensors.get_slice(name).get_dtype() for name in weights} - {"F64", "F32", "F16", "BF16"}:
                return f"tensors of {min(packed)}"
    return None


def quantised(name: str, method: str) -> UserError:
    return UserError(
        f"{name} is a quantised checkpoint ({method}), and care-eval runs only unquantised weights. "
        "Give the checkpoint that it was made from, or load it through a plug-in."
    )


def has_mdlm_layout(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") == "mdlm" or config.get("architectures") == ["MDLM"]


def descends_from_diffullama(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") == "llama" and "diffullama" in str(config.get("_name_or_path")).lower()


def is_autoregressive(config: Mapping[str, Any]) -> bool:
    causal = any(kind.endswith(("ForCausalLM", "LMHeadModel")) for kind in config.get("architectures") or ())
    return (
        causal
        and not descends_from_diffullama(config)
        and config.get("is_causal", True)
        and "AutoModelForMaskedLM" not in (config.get("auto_map") or {})
    )


def require_autoregressive(folder: Path, name: str) -> None:
    """A model that sees the token it predicts would give any text a perplexity near 1."""
    if not is_autoregressive(read_config(folder)):
        raise UserError(f"The evaluator must be an autoregressive model such as gpt2-xl, and {name} is not.")


def context_length(config: Any) -> int | None:
    positions = getattr(config, "max_position_embeddings", None)
    if positions is not None and config.model_type in _OFFSET_POSITIONS:
        return int(positions - config.pad_token_id - 1)
    return positions
