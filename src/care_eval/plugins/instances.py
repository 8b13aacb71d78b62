"""What every kind of strategy's class needs to run: an instance with its settings, and repeatable random numbers."""

import random
from typing import Any

import numpy as np
import torch

from care_eval.plugins.loading import UsersClass


def instance_of(owner: UsersClass, kind: Any, fixed: tuple[str, ...]) -> Any:
    """The `fixed` attributes are read from the class, so the instance may not change them."""
    with owner.blame("__init__"):
        instance = kind()
    for name in fixed:
        if getattr(instance, name) != getattr(kind, name):
            raise owner.fault(f"sets {name} in __init__, where it cannot be a setting. Move it to the class body")
    return instance


def seed_global_generators(seed: int, device: torch.device) -> None:
    """A plug-in that calls torch.rand must be reproducible too."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        getattr(torch, device.type).manual_seed(seed)
    elif torch.cuda.is_initialized():
        # Before its first pass a Sampler has seen no device, and may name one itself.
        torch.cuda.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def global_generators() -> tuple[object, ...]:
    """The generators' states. That of a GPU can be read without waiting for it."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    _, keys, *place = np.random.get_state()
    return *(state.numpy().tobytes() for state in states), np.asarray(keys).tobytes(), place, random.getstate()
