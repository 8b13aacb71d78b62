"""The baseline: `none` and `high_entropy` as today's samplers compute them. Needs only torch.

One batch, one cell at a time, logits at every position, and float64 Gumbel noise over the whole vocabulary.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

STRATEGIES = ("none", "high_entropy")
UNMASK_TEMPS = (0, 0.1, 0.25, 0.5)


@torch.inference_mode()
def plain_decode(
    network: Any,
    inputs: dict[str, Tensor],
    generated: Tensor,
    mask_id: int,
    strategy: str,
    steps: int,
    unmask_temp: float,
    token_temp: float = 1,
    timed: dict[str, list[float]] | None = None,
) -> tuple[Tensor, int]:
    """The finished ids, and the passes that each sample took. `generated` marks the positions to fill.

    `timed` gets the seconds of each pass, with the work on its logits, under `commit` or `remask`.
    """
    ids, masked, passes = inputs["input_ids"].clone(), generated.clone(), 0
    length = masks = int(generated[0].sum())

    @contextmanager
    def timing(kind: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        if timed is not None:
            timed[kind].append(time.perf_counter() - started)

    def forward() -> Tensor:
        nonlocal passes
        passes += 1
        logits = network(**inputs | {"input_ids": ids}).logits
        logits[..., mask_id] = -torch.inf
        return logits

    @timing("commit")
    def commit(count: int) -> None:
        logits = forward()
        noisy = logits
        if token_temp:
            noise = torch.rand(logits.shape, dtype=torch.float64, device=ids.device).log_().neg_().log_()
            noisy = logits.double().sub_(noise, alpha=token_temp)
        drawn = noisy.argmax(dim=-1)
        score = logits.softmax(dim=-1).gather(2, drawn[..., None])[..., 0].float()
        if unmask_temp:
            score -= unmask_temp * torch.rand_like(score).log_().neg_().log_()
        best = score.masked_fill(~masked, -torch.inf).topk(count).indices
        ids.scatter_(1, best, drawn.gather(1, best))
        masked.scatter_(1, best, False)

    @timing("remask")
    def remask(count: int) -> None:
        logs = forward().log_softmax(dim=-1).clamp_(min=-80)
        entropy = -(logs.exp() * logs).sum(dim=-1)
        worst = entropy.masked_fill(masked | ~generated, -torch.inf).topk(count).indices
        ids.scatter_(1, worst, mask_id)
        masked.scatter_(1, worst, True)

    for step in range(steps):
        if not masks:
            break
        count = max(1, masks // (steps - step))
        commit(count)
        masks -= count
        if strategy == "high_entropy" and step >= 3 * steps // 10:
            count = 15 * (length - masks) // 100
            remask(count)
            masks += count
    if masks:
        commit(masks)
    return ids, passes
