"""A user's RemaskingStrategy or UnmaskingOrder on the one loop."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from care_eval.decoding.loop import Policy
from care_eval.decoding.orders import ByConfidence, Choice, Order
from care_eval.decoding.prediction import Candidates, Prediction
from care_eval.decoding.remasking import Rule, share_of, share_of_each
from care_eval.decoding.step import Step
from care_eval.extensions import RemaskingStrategy, _Strategy
from care_eval.plugins.loading import PluginFile
from care_eval.plugins.views import View, unwritten, whole_batch, with_logits
from care_eval.study.fingerprints import require_unchanged
from care_eval.study.strategies import StrategyPlugin

_Extras = Callable[[View, Any], dict[str, Any]]
_READ_FROM_THE_CLASS = ("warmup", "extra_pass")


def load_strategy(plugin: StrategyPlugin, settings: dict[str, Any], purpose: str = "plug-in") -> Policy:
    require_unchanged(Path(plugin.source), plugin.code or plugin.fingerprint, plugin.files)
    file = PluginFile(plugin, plugin.module)
    # Only what the name changes, so that `__init__` can use a setting and an inherited value stays the class's.
    changed = {key: value for key, value in settings.items() if value != plugin.defaults[key]}
    return strategy_of_class(file, file.load_class(settings=changed.values()), changed, purpose)


def strategy_of_class(file: PluginFile, own: type, changed: dict[str, Any], purpose: str = "plug-in") -> Policy:
    remasks = issubclass(own, RemaskingStrategy)
    if all(getattr(own, name) is getattr(_Strategy, name) for name in ("select", "select_batch")):
        raise file.fault("defines neither select nor select_batch")
    caller = _Caller(file, type(own.__name__, (own,), changed), (*changed, *_READ_FROM_THE_CLASS * remasks), purpose)
    return Policy(ByConfidence(), _PluginRule(caller)) if remasks else Policy(_PluginOrder(caller=caller))


@dataclass(frozen=True)
class _Caller:
    file: PluginFile
    kind: Any
    #: The attributes that an instance may not change.
    fixed: tuple[str, ...]
    #: Of its random numbers.
    purpose: str

    def remember(self, step: Step) -> None:
        """Also tells the views whose turn it is, since a rule and its order can both be plug-ins."""
        self._memory(step).setdefault("history", []).append(step.canvas)
        step.memory.update(history=self._memory(step)["history"], purpose=self.purpose)

    def _memory(self, step: Step) -> dict[Any, Any]:
        return step.memory.setdefault(self.kind, {})

    def select(self, step: Step, prediction: Prediction, arrays: dict[str, Tensor], extras: _Extras) -> Tensor:
        """`arrays` and `extras` are what this kind of strategy finds on `self`."""
        arrays = {"visible": step.visible, "masked": step.masked, "confidence": step.confidence} | arrays
        if self.takes_batch:
            return self._ask_batch(step, prediction, arrays, extras)
        # One call per sample, so that batches have no say.
        chosen, seeds = torch.zeros_like(step.canvas.masked), step.addresses(f"{self.purpose} seed")[:, 0].tolist()
        for view, logits in with_logits(self.file, step, prediction):
            histories = [self._memory(step).setdefault(("sequences", row), []) for row in range(len(seeds))[view.rows]]
            known = min(map(len, histories))
            sequences = [each.split(1) for each in view.sequences(known)]
            widened, answers = {name: each.split(1) for name, each in view.arrays(arrays).items()}, []
            for place, (own_logits, history) in enumerate(zip(logits, histories, strict=True)):
                sample, instance = view.only(row := view.rows.start + place), self._instance(step, row)
                history += [each[place] for each in sequences[len(history) - known :]]
                given = {name: each[place] for name, each in widened.items()}
                instance._given = sample.attributes() | given | extras(sample, instance)
                _seed_global_generators(seeds[row] % 2**32, own_logits.device)
                shown = list(history)
                with unwritten(self.file, instance, shown, own_logits), self.file.blame("select"):
                    answer = instance.select(own_logits, shown, step.index)
                chosen[sample.rows] = sample.narrow(answer, "returned", torch.bool)
                answers.append(answer.cpu())
            self._require_prompts_kept(view, torch.cat(answers))
        return chosen

    def _require_prompts_kept(self, view: View, answers: Tensor) -> None:
        if answers[:, : view.prompt_length].any():
            raise self.file.fault(
                f"selected the prompt, which is the first {view.prompt_length} positions and must stay. "
                "Choose among self.visible or self.masked"
            )

    def _ask_batch(self, step: Step, prediction: Prediction, arrays: dict[str, Tensor], extras: _Extras) -> Tensor:
        view, instance = whole_batch(self.file, step, prediction), self._instance(step, 0)
        history = self._memory(step).setdefault("sequences", [])
        history += view.sequences(len(history))
        instance._given = view.attributes() | view.arrays(arrays) | extras(view, instance)
        before, shown = _global_generators(), list(history)
        with unwritten(self.file, instance, shown), self.file.blame("select_batch"):
            answer = instance.select_batch(view.reader(prediction), shown, step.index)
        if _global_generators() != before:
            raise self.file.fault(
                "drew random numbers in select_batch, so its samples would depend on the batch. Use self.uniform"
            )
        return view.narrow(answer, "returned", torch.bool)

    @cached_property
    def takes_batch(self) -> bool:
        """By the nearest class that defines either method."""
        return "select" not in next(own for own in map(vars, self.kind.__mro__) if {"select", "select_batch"} & {*own})

    def _instance(self, step: Step, row: int) -> Any:
        if ("instance", row) not in self._memory(step):
            with self.file.blame("__init__"):
                instance = self._memory(step)["instance", row] = self.kind()
            for name in (name for name in self.fixed if getattr(instance, name) != getattr(self.kind, name)):
                raise self.file.fault(
                    f"sets {name} in __init__, where it cannot be a setting. Move it to the class body"
                )
        return self._memory(step)["instance", row]


@dataclass(frozen=True)
class _PluginRule(Rule):
    caller: _Caller
    adaptive = True

    def select(self, step: Step) -> Tensor:
        kind, visible = self.caller.kind, step.visible
        self.caller.remember(step)
        if step.index < share_of(kind.warmup, step.block.steps):
            return torch.zeros_like(visible)

        def extras(view: View, instance: Any) -> dict[str, Any]:
            rows = view.rows
            return {"worst": lambda score: view.top(score, visible, share_of_each(instance.fraction, visible[rows]))}

        return self.caller.select(step, step.predict() if kind.extra_pass else step.draft, {}, extras)


@dataclass(frozen=True, kw_only=True)
class _PluginOrder(Order):
    caller: _Caller
    adaptive = True

    def choose(self, step: Step) -> Choice:
        self.caller.remember(step)
        masked, counts = step.masked, self.count(step)
        candidates: Candidates = step.draw(masked)
        confidence = torch.where(masked, candidates.confidence, step.confidence)
        noise = step.perturb(torch.zeros_like(confidence))

        def extras(view: View, instance: Any) -> dict[str, Any]:
            own = counts[view.rows]
            count = own.clone() if self.caller.takes_batch else int(own)
            return {"count": count, "best": lambda score: view.top(score, masked, own, noise)}

        arrays = {"candidates": candidates.tokens, "confidence": confidence}
        return self.caller.select(step, step.draft, arrays, extras), candidates


def _seed_global_generators(seed: int, device: torch.device) -> None:
    """So that a plug-in that calls torch.rand is reproducible too."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        getattr(torch, device.type).manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def _global_generators() -> tuple[object, ...]:
    """Their states. That of a GPU can be read without waiting for it."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    _, keys, *place = np.random.get_state()
    return *(state.numpy().tobytes() for state in states), np.asarray(keys).tobytes(), place, random.getstate()
