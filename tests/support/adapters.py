"""LoRA adapters as peft saves them, beside the weights that they stand for."""

import json
import shutil

from safetensors.torch import load_file, save_file

from support.families import random_tensors


def save_lora(folder, base, targets=("q_proj",), tensors=None, **config):
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "target_modules": list(targets)}
    (folder / "adapter_config.json").write_text(json.dumps(settings | {"base_model_name_or_path": str(base)} | config))
    named = {f"base_model.model.{name}": tensor for name, tensor in (tensors or {}).items()}
    save_file(named, folder / "adapter_model.safetensors")
    return folder


def lora_and_merged(base, folder):
    """An adapter on every matrix of the numbered layers, and a copy of the base with W + 3BA."""
    weights = load_file(base / "model.safetensors")
    layers = [name[:-7] for name, t in weights.items() if t.ndim == 2 and any(map(str.isdigit, name.split(".")))]
    shapes = {f"{layer}.lora_A.weight": (2, weights[f"{layer}.weight"].shape[1]) for layer in layers}
    shapes |= {f"{layer}.lora_B.weight": (len(weights[f"{layer}.weight"]), 2) for layer in layers}
    tensors = {name: 0.4 * tensor for name, tensor in random_tensors(shapes, seed=3).items()}
    for layer in layers:
        weights[f"{layer}.weight"] = (
            weights[f"{layer}.weight"] + 3 * tensors[f"{layer}.lora_B.weight"] @ tensors[f"{layer}.lora_A.weight"]
        )
    shutil.copytree(base, folder / "merged")
    save_file(weights, folder / "merged" / "model.safetensors")
    return save_lora(folder / "lora", base, layers, tensors), folder / "merged"
