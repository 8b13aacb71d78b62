"""A generation job's model: loaded when it is first needed, and kept for the job's later parts."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch

from care_eval.models.devices import release_memory
from care_eval.models.generators import Generator
from care_eval.models.resources import gpu_turn


class Residence:
    """Call `leave` before waiting for a lock: whoever holds that may be waiting for this job's GPU."""

    def __init__(self, load: Callable[[], Generator], needs_gpu: bool) -> None:
        """`load` must leave the chat template to `model`."""
        self._load, self._needs_gpu, self._turn = load, needs_gpu, ExitStack()
        self._generator: Generator | None = None

    @contextmanager
    def model(self, chat: bool = True) -> Iterator[Generator]:
        if self._generator is None:
            self._turn.enter_context(gpu_turn(self._needs_gpu))
            self._generator = self._load()
        yield self._generator.ready(chat)

    def leave(self) -> None:
        loaded, self._generator = self._generator is not None, None
        # The next job may take the GPU as soon as the turn ends.
        if loaded and torch.cuda.is_initialized():
            release_memory()
        self._turn.close()
