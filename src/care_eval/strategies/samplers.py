"""Saber, Info-Gain, SOAR and DAWN. Each is written as a user would write it, and works in a plug-in file as it is."""

import math
from collections.abc import Generator
from typing import Any

import torch
from torch import Tensor

from care_eval import Sampler

Decoding = Generator[Any, Any, Tensor]


class Saber(Sampler):
    """Commits what beats the mean confidence so far, and remasks the tokens whose confidence has fallen most.

    With fewer than `n` masks left it commits just those, where the authors' code writes to arbitrary positions.
    """

    n = 2

    def decode(self, ids: Tensor) -> Decoding:
        before, at_commit = torch.zeros(len(ids)), torch.full((len(ids),), torch.nan)
        for block in self.blocks:
            reached = slice(self.prompt_length, block.stop)
            while self.mask_id in ids[reached]:
                view = (yield ids)[reached]
                bar = at_commit.nanmean().nan_to_num(1)
                chosen = view.masks[view.masks.confidence > bar]
                if len(chosen) < self.n:
                    chosen = view.masks.best(self.n)
                ids, at_commit[chosen.positions] = chosen.commit(), chosen.confidence
                self.show(ids)
                change = (view.confidence - before[reached]).masked_fill(ids[reached] == self.mask_id, torch.inf)
                # So a later block's positions have an infinite change in its first step.
                before[reached], before[block.stop :] = view.confidence, -torch.inf
                if self.mask_id in ids[reached]:
                    count = min(len(chosen) - 1, max(self.n // 2, math.ceil(len(chosen) / 8)))
                    ids[view.positions[change.argsort(stable=True)[:count]]] = self.mask_id
                    self.show(ids)
        return ids


class InfoGain(Sampler):
    """Tries several sets of commits, and keeps the one that costs and leaves the least entropy. Its pass is reused.

    The authors use block=32. Their code also keeps a prefix cache, lowers the logits of end tokens and fills what
    follows one. It returns masks if the commits above `tau` fall behind the steps, where this takes further steps.
    """

    candidates = 8
    position_temp = 0.2
    tau = 0.8
    variant = "info_gain"
    standalone = False

    def decode(self, ids: Tensor) -> Decoding:
        for block, steps in zip(self.blocks, self.block_steps, strict=True):
            view, step = None, 0
            while self.mask_id in ids[block]:
                k = 1 if self.standalone else max(1, (block.stop - block.start + step % steps) // steps)
                if view is None:
                    view = yield ids
                masks = view[block].masks
                sure = masks[masks.confidence >= (self.tau or math.inf)]
                if len(sure) == len(masks) if self.standalone else len(masks) <= k:
                    ids, view = masks.commit(), None
                elif sure and not self.standalone:
                    ids, view = sure.best(k).commit(), None
                else:
                    ids, view = yield from self.look_ahead(masks, k)
                step += 1
        return ids

    def look_ahead(self, masks: Any, k: int) -> Generator[Any, Any, tuple[Tensor, Any]]:
        """The cheapest canvas, and its pass."""
        drawn = [masks.best(k)]
        for number in range(self.candidates - 1):
            noise = -(-self.uniform(number)[masks.positions].log()).log()
            drawn.append(masks[(masks.confidence / self.position_temp + noise).topk(k).indices])
        proposals = list({frozenset(each.positions.tolist()): each for each in drawn}.values())
        views = yield [each.commit() for each in proposals]
        costs = torch.stack([view[self.prompt_length :].masks.entropy.mean().nan_to_num() for view in views])
        if self.variant != "lookum":
            costs += torch.stack([each.entropy.sum() for each in proposals])
        return proposals[costs.argmin()].commit(), views[costs.argmin()]


class Soar(Sampler):
    """A beam search over the order, which narrows to one member and commits several tokens where the model is sure."""

    beam = 2

    def decode(self, ids: Tensor) -> Decoding:
        members = [(0.0, ids)]
        for block in self.blocks:
            while self.mask_id in members[0][1][block]:
                views = yield [canvas for _, canvas in members]
                children, width = [], self.beam
                for (score, _), view in zip(members, views, strict=True):
                    masks = view[block].masks
                    if sure := masks[masks.confidence > 0.95]:
                        width = 1
                    for chosen in [sure.best(5)] if sure else masks.best(self.beam):
                        children.append((score + float(chosen.confidence.sum()), chosen.commit()))
                distinct: dict[tuple[int, ...], tuple[float, Tensor]] = {}
                for score, canvas in sorted(children, key=lambda child: -child[0]):
                    distinct.setdefault(tuple(canvas.tolist()), (score, canvas))
                members = list(distinct.values())[:width]
        return members[0][1]


class Dawn(Sampler):
    """Reads from attention which position leans on which, and commits together only those that are unlinked.

    The authors use block=32. Their code overwrites the prompt's first token when it rejects a mask, and this does not.
    """

    tau_sink = 0.01
    tau_edge = 0.07
    tau_induce = 0.7
    tau_low = 0.7
    layers = 4

    @property
    def attention_layers(self) -> int:  # type: ignore[override]
        return self.layers

    def decode(self, ids: Tensor) -> Decoding:
        for block in self.blocks:
            while self.mask_id in ids[block]:
                view = yield ids
                masks, is_sink = view[block].masks, view.attention.mean(dim=0) > self.tau_sink
                leans = ((view.attention >= self.tau_edge) & ~is_sink).fill_diagonal_(False)[masks.positions]
                leant_on = view[leans.any(dim=0) & (ids != self.mask_id)]
                anchored = leans[:, leant_on.positions[leant_on.confidence >= 0.9]].any(dim=1)
                confidence, among = masks.confidence, leans[:, masks.positions]
                sure, induced = confidence >= 0.9, (confidence >= self.tau_induce) & anchored
                free = (confidence >= self.tau_low) & ~sure & ~induced & ~among[:, sure & induced].any(dim=1)
                chosen = sure | induced
                for place in confidence.argsort(descending=True, stable=True).tolist():
                    if free[place]:
                        chosen[place] = True
                        free &= ~(among[place] | among[:, place])
                ids = (masks[chosen] or masks.best(1)).commit()
        return ids
