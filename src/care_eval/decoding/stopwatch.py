"""The time that decoding takes, and how much of it the model has."""

import copy
import time
from collections.abc import Callable
from typing import Any

from care_eval.decoding.denoiser import Denoiser


class Stopwatch:
    def __init__(self, wait: Callable[[], None] = lambda: None, clock: Callable[[], float] = time.perf_counter) -> None:
        """`wait` returns when the device has done all that it was given."""
        self._wait, self._clock = wait, clock
        self.seconds = 0.0

    def timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            self._wait()
            started, result = self._clock(), function(*args, **kwargs)
            self._wait()
            self.seconds += self._clock() - started
            return result

        return run

    def on(self, denoiser: Denoiser) -> Denoiser:
        """The same model, with its passes and its head on this watch."""

        def opening(*args: Any) -> Any:
            opened: Any = denoiser.open(*args)
            if opened is not None:
                opened.run = self.timed(opened.run)
            return opened

        watched = copy.copy(denoiser)
        own = {"hidden": self.timed(denoiser.hidden), "head": self.timed(denoiser.head), "rows": denoiser.rows}
        vars(watched).update(own, open=opening)
        return watched
