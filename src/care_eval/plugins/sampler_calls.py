"""A Sampler's class, a user's or a built-in one, as the program that decoding serves."""

import random
import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from care_eval.decoding.procedures import Program
from care_eval.errors import UserError
from care_eval.extensions import Sampler
from care_eval.plugins.loading import UsersClass

#: The processor time that one sample's code may take between two requests, at a patience of 1.
SECONDS_PER_REQUEST = 60


class _Stuck(BaseException):
    """No Exception, which the code that it interrupts might catch."""


class SamplerProgram(Program):
    def __init__(self, owner: UsersClass, own: Any, changed: dict[str, Any]) -> None:
        """`changed` are the settings that differ from the class's."""
        if own.decode is Sampler.decode:
            raise owner.fault("does not define decode")
        self._owner, self._kind = owner, type(own.__name__, (own,), changed)
        # They are read from an instance, since either may be a property.
        instance = owner.instance(self._kind, fixed=changed)
        self.attention_layers, self.patience = instance.attention_layers, instance.patience
        if not isinstance(self.attention_layers, int) or self.attention_layers < 0 or not self.patience > 0:
            raise owner.fault("must have a whole number from 0 as its attention_layers, and a patience above 0")

    def start(self, ids: Tensor, given: dict[str, Any], seed: int) -> Generator[Any, Any, Any]:
        with self.running(seed, ids.device):
            instance = self._kind()
            instance._given = given
            code = instance.decode(ids)
        if not isinstance(code, Generator):
            raise self.fault("never yields in decode. Ask for each pass as in `view = yield ids`")
        return code

    @contextmanager
    def running(self, seed: int, device: torch.device) -> Iterator[None]:
        seed_global_generators(seed, device)
        seconds = SECONDS_PER_REQUEST * self.patience
        try:
            with self._owner.blame("decode"), _at_most(seconds):
                yield
        except _Stuck as stuck:
            raise self.fault(
                f"has computed for {seconds:g} s without a yield or a return, so it seems never to end. "
                "If it does need longer, raise its setting `patience`"
            ) from stuck

    def fault(self, what: str) -> UserError:
        return self._owner.fault(what)


@contextmanager
def _at_most(seconds: float) -> Iterator[None]:
    """The clock is the processor's, so that neither a debugger nor a loaded machine uses the time up."""

    def interrupt(*_: object) -> NoReturn:
        raise _Stuck

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, min(seconds, 1e8))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)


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
