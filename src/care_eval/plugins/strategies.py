"""A user's RemaskingStrategy or UnmaskingOrder on the one loop."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from care_eval.decoding.loop import Strategy
from care_eval.decoding.orders import ByConfidence, Choice, Order
from care_eval.decoding.prediction import Candidates, Prediction
from care_eval.decoding.remasking import Rule, share_of
from care_eval.decoding.step import Step, highest
from care_eval.extensions import RemaskingStrategy
from care_eval.plugins.files import PluginFile
from care_eval.study.fingerprints import require_unchanged
from care_eval.study.specs import StrategyPlugin

# In place of minus infinity, which would turn an entropy that is written out by hand into NaN.
_IMPOSSIBLE = -1e4
_READ_FROM_THE_CLASS = ("warmup", "extra_pass")


def load_strategy(plugin: StrategyPlugin, settings: dict[str, Any]) -> Strategy:
    file = PluginFile(Path(plugin.source), plugin.class_name)
    require_unchanged(file.path, plugin.code or plugin.fingerprint, plugin.files)
    # Only what the name changes, so that `__init__` can use a setting and an inherited value stays the class's.
    changed = {key: value for key, value in settings.items() if value != plugin.defaults[key]}
    return strategy_of_class(file, file.load_class(plugin.module), changed)


def strategy_of_class(file: PluginFile, own: type, changed: dict[str, Any]) -> Strategy:
    remasks = issubclass(own, RemaskingStrategy)
    caller = _Caller(file, type(own.__name__, (own,), changed), (*changed, *_READ_FROM_THE_CLASS * remasks))
    return Strategy(ByConfidence(), _PluginRule(caller)) if remasks else Strategy(_PluginOrder(caller=caller))


@dataclass(frozen=True)
class _Caller:
    file: PluginFile
    kind: Any
    #: The attributes that an instance may not change.
    fixed: tuple[str, ...]

    def remember(self, step: Step) -> None:
        step.memory.setdefault("history", []).append(step.canvas)

    def select(self, step: Step, prediction: Prediction, extras: Callable[["_Sample", Any], dict[str, Any]]) -> Tensor:
        """One call per sample: nothing is padded, batches have no say, and one sample's logits are held at a time."""
        chosen = torch.zeros_like(step.canvas.masked)
        seeds = step.addresses("plug-in seed")[:, 0].tolist()
        for row in step.active.nonzero()[:, 0].tolist():
            sample = _Sample(self.file, step, row, prediction)
            instance = self._instance(step, row)
            instance._given = sample.attributes() | extras(sample, instance)
            history = sample.history()
            _seed_global_generators(seeds[row] % 2**32, sample.logits.device)
            with self.file.blame("select"):
                answer = instance.select(sample.logits, list(history), step.index)
            if history[-1][0, : len(sample.prompt)].tolist() != list(sample.prompt):
                raise self.file.fault("wrote to the prompt in `history`. Only the mask that it returns has an effect")
            chosen[row] = sample.narrow(answer, "returned", torch.bool)
            if answer[0, : len(sample.prompt)].any():
                raise self.file.fault(
                    f"selected the prompt, which is the first {len(sample.prompt)} positions and must stay. "
                    "Choose among self.visible or self.masked"
                )
        return chosen

    def _instance(self, step: Step, row: int) -> Any:
        if ("instance", row) not in step.memory:
            with self.file.blame("__init__"):
                instance = step.memory["instance", row] = self.kind()
            for name in (name for name in self.fixed if getattr(instance, name) != getattr(self.kind, name)):
                raise self.file.fault(
                    f"sets {name} in __init__, where it cannot be a setting. Move it to the class body"
                )
        return step.memory["instance", row]


class _Sample:
    """One row of the batch, laid out as a plug-in sees it."""

    def __init__(self, file: PluginFile, step: Step, row: int, prediction: Prediction) -> None:
        self._file, self._step, self.row, self.prompt = file, step, row, step.canvas.prompts[row]
        where = torch.zeros_like(step.canvas.masked)
        where[row] = True
        generated = torch.cat(list(prediction.logits(where)))
        vocabulary = generated.shape[1]
        self.mask_id = vocabulary if prediction.mask_id is None else prediction.mask_id
        # Wide enough that every id of `history` can index it.
        width = max(vocabulary, self.mask_id + 1, max(self.prompt, default=0) + 1)
        self.logits = generated.new_full((1, len(self.prompt) + len(generated), width), _IMPOSSIBLE)
        self.logits[0, len(self.prompt) :, :vocabulary] = generated.clamp_(min=_IMPOSSIBLE)
        self.logits[0, range(len(self.prompt)), self.prompt] = 0

    def attributes(self) -> dict[str, Any]:
        step = self._step
        return {
            "visible": self.widen(step.visible),
            "masked": self.widen(step.masked),
            "confidence": self.widen(step.confidence, 1),
            "mask_id": self.mask_id,
            "prompt_length": len(self.prompt),
            "total_steps": step.block.steps,
            "uniform": lambda label="": self.widen(step.uniform(f"plug-in {label}"), 0.5),
        }

    def widen(self, values: Tensor, in_prompt: float = 0) -> Tensor:
        return pad(values[self.row, None], (len(self.prompt), 0), value=in_prompt).to(self.logits.device)

    def narrow(self, values: Any, verb: str, dtype: torch.dtype | None = None) -> Tensor:
        shape = tuple(self.logits.shape[:2])
        if not isinstance(values, Tensor) or values.shape != shape or dtype not in (None, values.dtype):
            tensor = isinstance(values, Tensor)
            found = f"a {values.dtype} tensor of shape {tuple(values.shape)}" if tensor else type(values).__name__
            raise self._file.fault(f"{verb} {found}. It must be a {'boolean ' * bool(dtype)}tensor of shape {shape}")
        return values[0, len(self.prompt) :].cpu()

    def history(self) -> list[Tensor]:
        sequences: list[Tensor] = self._step.memory.setdefault(("sequences", self.row), [])
        for canvas in self._step.memory["history"][len(sequences) :]:
            tokens = canvas.tokens[self.row].masked_fill(canvas.masked[self.row], self.mask_id)
            sequences.append(torch.cat([tokens.new_tensor(self.prompt), tokens])[None].to(self.logits.device))
        return sequences

    def top(self, score: Any, among: Tensor, count: int, noise: Tensor | None = None) -> Tensor:
        own = self.narrow(score, "gave as its score").double()
        if own[among[self.row]].isnan().any():
            raise self._file.fault("gave a score that is NaN, so nothing could be ranked by it")
        own = own if noise is None else own + noise[self.row]
        marked = highest(own[None], among[self.row, None], torch.tensor([count]))
        return pad(marked, (len(self.prompt), 0)).to(self.logits.device)


@dataclass(frozen=True)
class _PluginRule(Rule):
    caller: _Caller
    adaptive = True

    def select(self, step: Step) -> Tensor:
        kind, visible = self.caller.kind, step.visible
        self.caller.remember(step)
        if step.index < share_of(kind.warmup, step.block.steps):
            return torch.zeros_like(visible)

        def extras(sample: _Sample, instance: Any) -> dict[str, Any]:
            count = int(visible[sample.row].sum())
            return {"worst": lambda score: sample.top(score, visible, share_of(instance.fraction, count))}

        return self.caller.select(step, step.predict() if kind.extra_pass else step.draft, extras)


@dataclass(frozen=True, kw_only=True)
class _PluginOrder(Order):
    caller: _Caller
    adaptive = True

    def choose(self, step: Step) -> Choice:
        self.caller.remember(step)
        masked, counts = step.masked, self.count(step).tolist()
        candidates: Candidates = step.draw(masked)
        confidence = torch.where(masked, candidates.confidence, step.confidence)
        noise = step.perturb(torch.zeros_like(confidence))

        def extras(sample: _Sample, instance: Any) -> dict[str, Any]:
            return {
                "candidates": sample.widen(candidates.tokens),
                "confidence": sample.widen(confidence, 1),
                "count": counts[sample.row],
                "best": lambda score: sample.top(score, masked, counts[sample.row], noise),
            }

        return self.caller.select(step, step.draft, extras), candidates


def _seed_global_generators(seed: int, device: torch.device) -> None:
    """So that a plug-in that calls torch.rand is reproducible too."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        getattr(torch, device.type).manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
