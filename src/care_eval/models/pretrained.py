"""Loading stock transformers classes so that nothing goes wrong in silence."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers.modeling_utils import load_state_dict

from care_eval.errors import UserError, is_out_of_memory
from care_eval.models.devices import forbid_hub_kernels
from care_eval.planning.checkpoints import settings_in

# By default, and wherever a config.json asks for it, transformers would download kernels from the hub and run them.
_STOCK_CODE = {"use_kernels": False, "attn_implementation": None, "experts_implementation": None}


@contextmanager
def reading(folder: Path, what: str) -> Iterator[None]:
    """Silence transformers' reports, whose content is checked here, and turn its errors into ours."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError, StrictDataclassError) as error:
        if is_out_of_memory(error):
            raise UserError(f"The {what} in {folder} does not fit in memory. Use a larger device.") from None
        if "CONVERSION" in str(error):
            raise UserError(
                f"The experts in {folder} cannot be joined: a tensor is missing or misshapen. Get them anew."
            ) from None
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise UserError(f"Cannot load the {what} in {folder}: {cause} Check the folder's files.") from None


def stock_config(folder: Path) -> Any:
    with reading(folder, "config.json"):
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def load_tokenizer(folder: Path, tokenizer_class: Any = None) -> Any:
    with reading(folder, "tokenizer"):
        tokenizer = (tokenizer_class or transformers.AutoTokenizer).from_pretrained(folder, trust_remote_code=False)
    # Without its files, transformers builds a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{folder} has no tokenizer files. Save the model's tokenizer into it.")
    return tokenizer


def stored_tensors(folder: Path) -> dict[str, torch.Tensor]:
    """From the files that transformers would read. They are mapped, so they take no memory until they are used."""
    with reading(folder, "model"):
        for name in ("model.safetensors", "pytorch_model.bin"):
            shards = settings_in(folder, f"{name}.index.json").get("weight_map", {}).values()
            if files := [name] if (folder / name).exists() else sorted(set(shards)):
                return {key: tensor for file in files for key, tensor in load_state_dict(folder / file).items()}
    raise UserError(f"{folder} holds no weights that transformers can read. Check the folder's files.")


def load_network(
    model_class: Any,
    folder: Path,
    device: torch.device,
    dtype: torch.dtype | str,
    *,
    spare_tensors: tuple[str, ...] = (),
    stored_name: Callable[[str], str] = str,
    state_dict: dict[str, torch.Tensor] | None = None,
    **options: Any,
) -> Any:
    """Refuses a checkpoint with a missing or misshapen tensor, or an unexpected one not in `spare_tensors`.

    A `state_dict` stands for the folder's tensors.
    """
    forbid_hub_kernels()
    with reading(folder, "model"):
        # device_map sends each tensor from its file to the device, so the weights are never held twice.
        options |= {"dtype": dtype, "device_map": {"": device}, "trust_remote_code": False, **_STOCK_CODE}
        network, report = model_class.from_pretrained(
            None if state_dict else folder,
            state_dict=state_dict,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **options,
        )
    network.name_or_path = str(folder)
    unexpected = [key for key in report["unexpected_keys"] if not any(part in key for part in spare_tensors)]
    misshapen = [key for key, *_ in report["mismatched_keys"]]
    faults = ([stored_name(key) for key in keys] for keys in (report["missing_keys"], misshapen, unexpected))
    refuse_faulty_tensors(folder, *faults)
    return network.eval().requires_grad_(False)


def refuse_faulty_tensors(
    folder: Path, missing: Collection[str], misshapen: Collection[str], unexpected: Collection[str]
) -> None:
    faults = {"lacks": missing, "has the wrong shape for": misshapen, "has no use for": unexpected}
    found = [
        f"{fault} {', '.join(sorted(keys)[:3])}" + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")
        for fault, keys in faults.items()
        if keys
    ]
    if found:
        raise UserError(f"The checkpoint in {folder} {', and '.join(found)}. Use a complete one that fits its config.")


def require_shapes(folder: Path, expected: Mapping[str, Sequence[int]], stored: Mapping[str, Sequence[int]]) -> None:
    """For weights that transformers does not load: both sides give each tensor's shape by its name."""
    misshapen = [name for name in expected.keys() & stored.keys() if tuple(expected[name]) != tuple(stored[name])]
    refuse_faulty_tensors(folder, expected.keys() - stored.keys(), misshapen, stored.keys() - expected.keys())
