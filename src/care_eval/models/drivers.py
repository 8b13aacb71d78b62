"""Saying why torch cannot use a GPU that is there."""

import os
import socket
import subprocess
import sys
from functools import cache

import torch

from care_eval.errors import UserError
from care_eval.planning.demand import ALLOW_CPU_VARIABLE, given_gpus, local_gpus

# The oldest driver for each major version of CUDA.
_DRIVERS = {"12": "R525", "13": "R580"}
_SECONDS_TO_ANSWER = 30


def refuse_idle_gpu() -> None:
    """Call when CUDA is not available. On a CPU, a job would hold its GPU unused until its time ran out."""
    if given_gpus() and not os.environ.get(ALLOW_CPU_VARIABLE):
        raise unusable_gpu(_why_unavailable())
    if local_gpus():
        _warn_once(f"Running on the CPU. {unusable_gpu(_why_unavailable())}")


def unusable_gpu(cause: str) -> UserError:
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
