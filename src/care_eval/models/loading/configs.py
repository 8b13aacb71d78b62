"""What can be told from config.json alone, without importing torch."""

import json
from pathlib import Path
from typing import Any

from care_eval.errors import UserError

# These count positions from the padding id on, so they hold fewer tokens than they have embeddings.
_OFFSET_POSITIONS = {"roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text"}


def read_config(folder: Path, name: str = "config.json") -> dict[str, Any]:
    """As plain JSON, so that the code it may name is never imported."""
    try:
        return dict(json.loads((folder / name).read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"Cannot read {folder / name}: {error}. Check the folder's files.") from None


def descends_from_diffullama(config: dict[str, Any]) -> bool:
    return config.get("model_type") == "llama" and "diffullama" in str(config.get("_name_or_path")).lower()


def is_autoregressive(config: dict[str, Any]) -> bool:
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
