"""What a job takes of its machine: a GPU of its own, and one thread where it must. Importing this needs no torch."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from itertools import cycle
from pathlib import Path

from threadpoolctl import ThreadpoolController

from care_eval.store.locks import native_lock, take
from care_eval.study.keys import slug

_SECONDS_BETWEEN_ROUNDS = 1


@contextmanager
def gpu_turn(needed: bool = True) -> Iterator[None]:
    """Makes a GPU that no other job holds the current one, waiting if all are taken."""
    count = 0
    if needed:
        # Imported late, since scoring `markov` needs no torch.
        import torch

        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count:
        yield
        return
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]
    # Slurm may call every allocation's first GPU 0, so each allocation has locks of its own.
    folder = Path(tempfile.gettempdir(), slug(f"care-eval-{os.getuid()}-{os.environ.get('SLURM_JOB_ID', 'host')}"))
    for index, name in cycle(enumerate(names)):
        lock = native_lock(folder / f"gpu-{slug(name)}.lock")
        if take(lock, 0):
            break
        if index == count - 1:
            time.sleep(_SECONDS_BETWEEN_ROUNDS)
    try:
        torch.cuda.set_device(index)
        yield
    finally:
        lock.release()


def one_thread() -> AbstractContextManager[object]:
    """Within it, the last digits of a sum do not depend on the machine's cores."""
    return _controller(len(sys.modules)).limit(limits=1)


@lru_cache(maxsize=1)
def _controller(modules: int) -> ThreadpoolController:
    """The search for libraries takes longer than most of the sums, and only an import can bring a new one."""
    return ThreadpoolController()
