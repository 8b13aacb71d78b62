"""The device, its precision and its memory; and why torch cannot use a GPU that is there."""

import gc
import os
import re
import socket
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import psutil
import torch

from care_eval.errors import UserError, is_out_of_memory
from care_eval.planning.demand import ALLOW_CPU_VARIABLE, given_gpus, local_gpus

# The oldest driver for each major version of CUDA.
_DRIVERS = {"12": "R525", "13": "R580"}
_SECONDS_TO_ANSWER = 30

_Result = TypeVar("_Result")


def find_device() -> torch.device:
    _keep_attention_from_cudnn()
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    _refuse_idle_gpu()
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def working_device() -> torch.device:
    """As `find_device`, after one sum on it: torch calls a GPU available for which it has no code."""
    device = find_device()
    if (fault := device_fault(device)) is not None:
        raise _unusable_gpu(fault)
    return device


def named_device(name: str) -> torch.device:
    """The device that a user asks for, and never another in its place."""
    advice = "Give cpu, cuda, cuda:N or mps, or auto for the best one here."
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise UserError(f"{name!r} is no device. {advice}")
    _keep_attention_from_cudnn()
    device = torch.device(name)
    count = {"cpu": lambda: 1, "mps": torch.mps.device_count, "cuda": torch.cuda.device_count}[device.type]()
    if fault := "this machine has no such device" if (device.index or 0) >= count else device_fault(device):
        raise UserError(f"Cannot use {name}: {fault}. {advice}")
    if device.index is not None:
        # torch tells of the current GPU whether it has bfloat16.
        torch.cuda.set_device(device)
    return device


def _keep_attention_from_cudnn() -> None:
    """torch would send masked attention there on H100 and B200.

    cuDNN plans each new shape for 23 ms or more, and a cache makes hundreds of shapes a batch, so seconds would be
    unfair. It is also reported to corrupt the output of models with under 8 key heads (pytorch/pytorch#193893).
    """
    torch.backends.cuda.enable_cudnn_sdp(False)


def device_fault(device: torch.device) -> str | None:
    try:
        float(torch.ones(2, device=device).sum())
    except RuntimeError as error:
        return "its memory is full" if is_out_of_memory(error) else str(error)
    return None


def gpu_is_lost() -> bool:
    """After some errors, such as an index out of range, CUDA refuses all further work of the process."""
    return torch.cuda.is_initialized() and device_fault(find_device()) is not None


def forbid_hub_kernels() -> None:
    """Reaches the loads whose arguments are not ours: a plug-in's, and the kernels that some layers fetch late."""
    os.environ.setdefault("USE_HUB_KERNELS", "NO")


def generation_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 on an accelerator that has it. A CPU keeps float32, where results are reproducible."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "mps" and torch.backends.mps.is_macos_or_newer(14, 0)
    return torch.bfloat16 if native else torch.float32


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    return int(psutil.virtual_memory().available)


def within_memory(attempt: Callable[[int], _Result], size: int, otherwise: str) -> tuple[_Result, int]:
    """Calls `attempt(size)`, with half the size each time that memory runs out. Also gives the size that fitted."""
    while size:
        try:
            return attempt(size), size
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        release_memory()
        size //= 2
    raise UserError(otherwise)


def release_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        torch.mps.empty_cache()


def accelerator() -> tuple[str, float, bool]:
    """The kind of device, its gigabytes (0 for a CPU), and whether it has bfloat16. Takes none of its memory."""
    device, memory = find_device(), 0
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    elif device.type == "mps":
        memory = torch.mps.recommended_max_memory()
    return device.type, memory / 1e9, generation_dtype(device) == torch.bfloat16


def _refuse_idle_gpu() -> None:
    """CUDA is not available. On a CPU, a job would hold its GPU unused until its time ran out."""
    if given_gpus() and not os.environ.get(ALLOW_CPU_VARIABLE):
        raise _unusable_gpu(_why_unavailable())
    if local_gpus():
        _warn_once(f"Running on the CPU. {_unusable_gpu(_why_unavailable())}")


def _unusable_gpu(cause: str) -> UserError:
    cuda = torch.version.cuda
    needs = "was built without CUDA"
    if cuda is not None:
        needs = f"needs CUDA {cuda}, and so driver {_DRIVERS.get(cuda.partition('.')[0], 'of that release')} or later"
    return UserError(
        f"The GPU of {socket.gethostname()} cannot be used: {cause.strip().splitlines()[0].rstrip('.')}. "
        f"{_driver()}, and torch {torch.__version__} {needs}. Install a build of torch that fits "
        "(docs/cluster.md, Older drivers), or give the job no GPU."
    )


def _why_unavailable() -> str:
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:
        return str(error)
    return "torch finds none"


@cache
def _driver() -> str:
    command = ["nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader"]
    try:
        found = subprocess.run(command, capture_output=True, text=True, check=True, timeout=_SECONDS_TO_ANSWER).stdout
    except (OSError, subprocess.SubprocessError):
        return "nvidia-smi finds no driver"
    version, _, name = found.partition("\n")[0].partition(", ")
    return f"The driver is {version} ({name})"


@cache
def _warn_once(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr)
