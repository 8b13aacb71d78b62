"""A strategy as decoding runs it."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch
from torch import Tensor

from care_eval.decoding.denoiser import Feeding
from care_eval.decoding.orders import ByConfidence, Order
from care_eval.decoding.remasking import Rule
from care_eval.errors import UserError


class Program(ABC):
    """A Sampler's class with its settings."""

    attention_layers: int
    patience: float

    @abstractmethod
    def start(self, ids: Tensor, given: dict[str, Any], seed: int) -> Generator[Any, Any, Any]:
        """One sample's `decode`, which finds `given` on `self`."""

    @abstractmethod
    def running(self, seed: int, device: torch.device) -> AbstractContextManager[None]:
        """All of its code runs within this, with random numbers that follow from the seed."""

    @abstractmethod
    def fault(self, what: str) -> UserError: ...


@dataclass(frozen=True)
class Procedure:
    """An order that commits, and perhaps a rule that remasks. The default is `none`."""

    order: Order = field(default_factory=ByConfidence)
    rule: Rule | None = None
    _: KW_ONLY
    #: A Sampler's code takes the place of both.
    program: Program | None = None
    #: A twin never remasks, and after each step shows as many tokens as its rule leaves at the fewest from then on.
    is_twin: bool = False
    #: Of so many samples it keeps the one whose tokens were likeliest when they were committed.
    tries: int = 1
    # The rest are the settings that any strategy can have, which `COMMON` explains.
    block: int = 0
    cfg: float = 0
    untempered: bool = False
    ends_last: bool = False
    cache: str = ""
    refresh: int = Feeding.refresh
    stop_at_end: bool = False

    @property
    def adaptive(self) -> bool:
        """Whether its passes or its counts of visible tokens depend on what the model predicts."""
        has_adaptive_part = self.order.adaptive or (self.rule is not None and self.rule.adaptive)
        return has_adaptive_part or self.stop_at_end or self.program is not None

    @property
    def feeding(self) -> Feeding:
        return Feeding(self.cache, self.refresh, self.rule is not None and self.rule.reads_shadow)
