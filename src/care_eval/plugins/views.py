"""A step as a strategy plug-in sees it: samples with their prompts, or the generated positions of a whole batch."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.own_work import counted_by_rows
from care_eval.decoding.prediction import IMPOSSIBLE, ROWS_PER_HEAD_CALL, Prediction
from care_eval.decoding.step import Step, as_confidence, highest
from care_eval.plugins.loading import UsersClass

# What an array has at the prompt's positions, if not 0.
_IN_PROMPT = {"confidence": 1}
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# What the author of a strategy can do in the place of writing to each of these.
_ADVICE = {
    "logits": "Tokens are drawn from the model's own. To work on them, take `logits.clone()`; "
    "to change the draw, change them in a RemaskingSampler's `step`",
    "history": "The sequence changes only by the mask that it returns. To work on it, take `history[-1].clone()`, "
    "or `list(history)`",
    "self.candidates": "An order chooses only where they are committed. To work on them, take a `.clone()` under "
    "another name; to change the tokens, change the logits in a RemaskingSampler's `step`",
}


@dataclass(frozen=True)
class View:
    """Some neighbouring rows of the batch, each after its prompt."""

    owner: UsersClass
    step: Step
    rows: slice
    prompt_length: int
    mask_id: int
    device: torch.device

    def attributes(self, purpose: str) -> dict[str, Any]:
        """What every strategy finds on `self`, besides arrays. `purpose` keeps its random numbers from another's."""
        return {
            "mask_id": self.mask_id,
            "prompt_length": self.prompt_length,
            "total_steps": self.step.block.steps,
            "uniform": lambda label="": self._uniform(f"{purpose} {label}"),
        }

    @counted_by_rows()
    def _uniform(self, purpose: str) -> Tensor:
        return self._widen(self.step.uniform(purpose), 0.5)

    def arrays(self, of_batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: self._widen(values, _IN_PROMPT.get(name, 0)) for name, values in of_batch.items()}

    def _widen(self, values: Tensor, in_prompt: float) -> Tensor:
        return _counting_writes(pad(values[self.rows], (self.prompt_length, 0), value=in_prompt), self.device)

    def narrow(self, values: Any, verb: str, dtype: torch.dtype | None = None) -> Tensor:
        """The generated positions of an array of the plug-in's. `verb` says, for an error, how it gave that."""
        shape = self.rows.stop - self.rows.start, self.prompt_length + self.step.canvas.length
        return self._checked(values, verb, shape, dtype).cpu()[:, self.prompt_length :]

    def _checked(self, values: Any, verb: str, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
        if not isinstance(values, Tensor) or values.shape != shape or dtype not in (None, values.dtype):
            is_tensor, wanted = isinstance(values, Tensor), "boolean tensor" if dtype else "tensor"
            found = f"a {values.dtype} tensor of shape {tuple(values.shape)}" if is_tensor else type(values).__name__
            raise self.owner.fault(f"{verb} {found}. It must be a {wanted} of shape {shape}")
        return values

    @property
    def prompts(self) -> Tensor:
        return torch.tensor([prompt[: self.prompt_length] for prompt in self.step.canvas.prompts[self.rows]]).long()

    def sequences(self, canvases: list[Canvas]) -> list[Tensor]:
        """The token ids on each of these canvases, for `history`."""
        prompts = self.prompts
        generated = (each.tokens[self.rows].masked_fill(each.masked[self.rows], self.mask_id) for each in canvases)
        return [_counting_writes(torch.cat([prompts, tokens], dim=1), self.device) for tokens in generated]

    @counted_by_rows()
    def top(self, score: Any, among: Tensor, counts: Tensor, noisy: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Marks the highest scores. `score` and `counts` are of these rows, and the others of the batch.

        `noisy` is the confidence that stands in for the scores, by their ranks, and the noise that is added to it.
        """
        own, among = self.narrow(score, "gave as its score").double(), among[self.rows]
        if own.isnan().numpy()[among.numpy()].any():
            raise self.owner.fault("gave a score that is NaN, so nothing could be ranked by it")
        if noisy is not None:
            confidence, noise = (each[self.rows] for each in noisy)
            own = as_confidence(own, confidence, among) + noise
        ranked = self.step.ranks_by(own, self.rows)
        return pad(highest(ranked, among, counts), (self.prompt_length, 0)).to(self.device)

    def reader(self, prediction: Prediction) -> Callable[..., Tensor]:
        """The `read` of `select_batch`."""

        def read(measure: Callable[..., Tensor], where: Tensor, *arrays: Tensor) -> Tensor:
            def checked(logits: Tensor, *values: Tensor) -> list[Tensor]:
                with torch.inference_mode(False):
                    logits = logits.clamp(min=IMPOSSIBLE)
                with unwritten(self.owner, None, [], logits):
                    measured = measure(logits, *values)
                return [self._checked(measured, "gave `read` a function that returned", (len(logits),))]

            where = self.narrow(where, "gave `read` as its positions", torch.bool)
            given = [where, *(self.narrow(each, "gave `read`") for each in arrays)]
            others = 0, 0, self.rows.start, len(self.step.active) - self.rows.stop
            where, *aligned = (pad(each, others) for each in given)
            return prediction.read(where, checked, *aligned)[0][self.rows]

        return read


def whole_batch(owner: UsersClass, step: Step, prediction: Prediction) -> View:
    mask_id = -1 if prediction.mask_id is None else prediction.mask_id
    return View(owner, step, slice(0, len(step.active)), 0, mask_id, torch.device("cpu"))


def with_logits(owner: UsersClass, step: Step, prediction: Prediction) -> Iterator[tuple[View, list[Tensor]]]:
    """The active samples, as many at a time as need no padding and fit one call of the head."""
    prompts, active, length = step.canvas.prompts, step.active.tolist(), step.canvas.length
    for (is_active, prompt_length), run in groupby(range(len(prompts)), lambda row: (active[row], len(prompts[row]))):
        if not is_active:
            continue
        # A GPU's rounding depends on the rows of a product.
        size = max(1, ROWS_PER_HEAD_CALL // (prompt_length + length)) if prediction.device.type == "cpu" else 1
        alike = list(run)
        for first in alike[::size]:
            rows, where = slice(first, min(first + size, alike[-1] + 1)), torch.zeros_like(step.canvas.masked)
            where[rows] = True
            generated = torch.cat(list(prediction.logits(where))).unflatten(0, (-1, length))
            mask_id = generated.shape[2] if prediction.mask_id is None else prediction.mask_id
            view = View(owner, step, rows, prompt_length, mask_id, generated.device)
            yield view, _after_prompts(view, generated)


def _after_prompts(view: View, generated: Tensor) -> list[Tensor]:
    """Each sample's logits, with rows for its prompt that are certain of their tokens."""
    samples, length, vocabulary = generated.shape
    # They are wide enough that every id of `history` can index them.
    widths = [max(vocabulary - 1, view.mask_id, *prompt) + 1 for prompt in view.step.canvas.prompts[view.rows]]
    with torch.inference_mode(False):
        logits = generated.new_full((samples, view.prompt_length + length, max(widths)), IMPOSSIBLE)
    logits[:, view.prompt_length :, :vocabulary] = generated.clamp_(min=IMPOSSIBLE)
    logits.scatter_(2, view.prompts[:, :, None].to(logits.device), 0)
    trimmed = (own[..., :width].contiguous() for own, width in zip(logits.split(1), widths, strict=True))
    return [_counting_writes(own, own.device) for own in trimmed]


def _counting_writes(values: Tensor, device: torch.device) -> Tensor:
    """A tensor that was made in inference mode has no count of the writes to it and to its views."""
    if not values.is_inference() and values.device == device:
        return values
    with torch.inference_mode(False):
        return values.to(device, copy=True)


@contextmanager
def unwritten(owner: UsersClass, instance: Any, history: list[Tensor], logits: Tensor | None = None) -> Iterator[None]:
    """Refuses a strategy's writes to what it is shown, which its author would take for a method without effect."""
    own = {} if instance is None else vars(instance)
    candidates = own.get("_given", {}).get("candidates")
    assigned, shown = own.get("candidates"), list(history)

    def states() -> dict[str, object]:
        return {
            "logits": _state(logits),
            "history": [list(map(id, history)), [each._version for each in shown], [*map(_state, shown[-1:])]],
            "self.candidates": [_state(candidates), candidates is None or own.get("candidates") is assigned],
        }

    before = states()
    yield
    for name, state in states().items():
        if state != before[name]:
            raise owner.fault(f"wrote to `{name}`, which has no effect. {_ADVICE[name]}")


def _state(values: Tensor | None) -> tuple[int, int] | None:
    """The count misses a write through NumPy or `.data`, which the sum of the bits shows."""
    if values is None:
        return None
    bits = values.view(_INTEGERS[values.element_size()])
    return values._version, int(bits.sum(dtype=bits.dtype))
