"""`high_entropy`, written as a user would, in both forms."""

from collections.abc import Callable

from torch import Tensor

from care_eval import RemaskingStrategy


def entropy(logits: Tensor) -> Tensor:
    logs = logits.log_softmax(dim=-1).clamp(min=-80)
    return -(logs.exp() * logs).sum(dim=-1)


class BySample(RemaskingStrategy):
    name = "by_sample"

    def select(self, logits: Tensor, history: list[Tensor], step: int) -> Tensor:
        return self.worst(entropy(logits))


class ByBatch(RemaskingStrategy):
    name = "by_batch"

    def select_batch(self, read: Callable[..., Tensor], history: list[Tensor], step: int) -> Tensor:
        return self.worst(read(entropy, self.visible))
