"""Running a vocabulary head quickly, without changing a bit of its logits."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

_MIN_ROWS = 16
_COLUMNS_PER_THREAD = 512


def in_steady_rows(head: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
    """BLAS uses other kernels for a few rows, whose rounding would make a logit depend on the batch."""
    return head(nn.functional.pad(hidden, (0, 0, 0, max(0, _MIN_ROWS - len(hidden)))))[: len(hidden)]


class BandedLinear(nn.Linear):
    """Computes a band of the vocabulary at a time, so that its weights stay in the CPU's cache."""

    def forward(self, input: Tensor) -> Tensor:
        rows, band = input.reshape(-1, self.in_features), _COLUMNS_PER_THREAD * torch.get_num_threads()
        logits = rows.new_empty(len(rows), self.out_features)
        # The last band takes the remainder: a narrow one would get another kernel.
        starts = range(0, max(1, self.out_features - band + 1), band)
        for start, end in zip(starts, [*starts[1:], self.out_features], strict=True):
            weights, out = self.weight[start:end].T, logits[:, start:end]
            if self.bias is None:
                torch.mm(rows, weights, out=out)
            else:
                torch.addmm(self.bias[start:end], rows, weights, out=out)
        return logits.reshape(*input.shape[:-1], self.out_features)


@torch.inference_mode()
def band_if_exact(head: nn.Module | None) -> None:
    """Make a plain head on a CPU a BandedLinear, if this machine's BLAS then gives the same bits."""
    if type(head) is not nn.Linear or head.weight.device.type != "cpu" or head.weight.requires_grad:
        return
    probe = torch.arange(_MIN_ROWS * head.in_features).sin().reshape(_MIN_ROWS, -1).to(head.weight.dtype)
    if torch.equal(head(probe), BandedLinear.forward(head, probe)):  # type: ignore[arg-type]
        head.__class__ = BandedLinear
