"""A Sampler's requests: plain code for one sample, which yields canvases and gets their passes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from care_eval.decoding.blocks import Block
from care_eval.decoding.canvas import MASKED
from care_eval.decoding.course import Course
from care_eval.decoding.own_work import counted_by_rows
from care_eval.decoding.pass_view import PassView, SamplePass
from care_eval.decoding.prediction import Prediction
from care_eval.decoding.procedures import Procedure, Program
from care_eval.decoding.step import Step

#: For each token or step, at a patience of 1. The built-in samplers make at most two.
REQUESTS_PER_TOKEN = 16


class _Given(dict[str, Any]):
    """What a sample's code finds on `self`."""

    has_read_blocks = False

    def __getitem__(self, name: str) -> Any:
        self.has_read_blocks |= name == "blocks"
        return super().__getitem__(name)


class Requester:
    """One sample's code, and the request that it waits on. A step is one request."""

    def __init__(self, procedure: Procedure, program: Program, batch: Step, blocks: Sequence[Block], row: int) -> None:
        self._procedure, self._program, self._batch, self._noise = procedure, program, batch, batch.noise.take(row)
        model, prompt = batch.meter.denoiser, batch.canvas.prompts[row]
        self._model, self._settings = model, batch.settings
        self._prompt, self._device = torch.tensor(prompt, dtype=torch.long), torch.device("cpu")
        self.row, self.start, self.course, self.furthest = row, len(prompt), Course(), 0
        self._mask_id = (model.vocabulary_size or MASKED) if model.mask_id is None else model.mask_id
        self._blocks, steps = [], []
        for block in blocks:
            own = block.positions if block.positions.dim() == 1 else block.positions[row]
            if places := (own.nonzero()[:, 0] + self.start).tolist():
                self._blocks.append(slice(places[0], places[-1] + 1))
                steps.append(block.steps)
        #: A block-diffusion model's last block may go beyond the tokens that were asked for.
        self.length = self._blocks[-1].stop - self.start
        self._views: list[PassView] = []
        self._last: SamplePass | None = None
        self._given = _Given(
            blocks=list(self._blocks),
            block_steps=steps,
            mask_id=self._mask_id,
            prompt_length=self.start,
            total_steps=batch.settings.steps,
            uniform=self._uniform,
            show=self._show,
        )
        ids = pad(self._prompt, (0, self.length), value=self._mask_id)
        seed = self._seed("start")
        with batch.meter.work.of_plugin(row):
            self._code = program.start(ids, self._given, seed)
        self._resume(None)

    @property
    def step(self) -> int:
        return len(self.course.asked) - 1

    @property
    def next_canvas(self) -> Tensor:
        return self._canvases[len(self._views)]

    def state(self, ids: Tensor) -> Tensor:
        generated = ids[..., self.start :].int()
        return generated.masked_fill(generated == self._mask_id, MASKED)

    def front(self, ids: Tensor) -> int:
        """The first mask or, if that is later, the last token. A block-diffusion model is fed up to its block."""
        masked = ids.numpy()[self.start :] == self._mask_id
        return 0 if masked.all() else max(int(masked.argmax()), self.length - 1 - int(masked[::-1].argmin()))

    def pass_of(self, prediction: Prediction) -> SamplePass:
        """For `next_canvas`."""
        ids, settings, model = self.next_canvas, self._settings, self._model
        self._device, reach = prediction.device, len(ids)
        if model.block_size:
            front, offset = self.front(ids), model.block_offset(self._prompt.tolist())
            self.furthest = max(self.furthest, front)
            reach = self.start + front + model.block_size - (front + offset) % model.block_size
        # The first canvas has the draws that a built-in order has at this step, and each further one has its own.
        purpose = f"token {len(self._views)}" if self._views else "token"
        parts = (f"prompt {purpose}", self.start), (purpose, self.length)
        addresses = torch.cat([self._noise.addresses(self.step, *part)[0] for part in parts])
        luck = torch.zeros(len(ids), dtype=torch.float64)
        if settings.unmask_temp:
            luck[self.start :] = settings.unmask_temp * self._noise.gumbel(self.step, "order", self.length)[0]
        state, deferred = self.state(ids), self._batch.deferred_ids

        def on_commit(made: Tensor) -> None:
            self.course.note_descent(state, self.state(made))

        own = SamplePass(
            ids, self.start, self._mask_id, prediction, settings.shaping(), deferred, addresses, luck, reach, on_commit
        )
        if self.row in self._batch.recorder.histories and ids[: self.start].equal(self._prompt):
            self.course.note_draws(state, own.tokens[self.start :], own.confidence[self.start :])
        if self._last is not None:
            own.expect_reading_like(self._last)
        return own

    def receive(self, own: SamplePass) -> None:
        """The code goes on once the request has all of its passes."""
        self._views.append(PassView(own, torch.arange(len(own.ids))))
        if len(self._views) == len(self._canvases):
            views, self._views, self._last = self._views, [], own
            self._resume(views[0] if self._is_single else views)

    def _resume(self, answer: Any) -> None:
        program, settings = self._program, self._settings
        with program.running(self._seed("seed"), self._device), self._batch.meter.work.of_plugin(self.row):
            try:
                given, has_ended = self._code.send(answer), False
            except StopIteration as end:
                given, has_ended = end.value, True
        if has_ended:
            self.course.end(self._finished(given))
            return
        self._is_single = isinstance(given, Tensor) and given.dim() == 1
        canvases = given if isinstance(given, list | tuple | Tensor) and not self._is_single else [given]
        if isinstance(canvases, Tensor) and not canvases.dim():
            canvases = [canvases]
        if not len(canvases):
            raise program.fault("yielded no canvas. Yield only where there is one")
        self._canvases = torch.stack([self._checked(each, "yielded") for each in canvases])
        states = self.state(self._canvases[(self._canvases[:, : self.start] == self._prompt).all(dim=1)])
        if self._procedure.stop_at_end and (stopped := self._stopped(states)) is not None and self.course.asked:
            self.course.end(stopped)
            return
        if len(self.course.asked) >= program.patience * REQUESTS_PER_TOKEN * max(settings.length, settings.steps):
            raise program.fault(
                f"has not returned after {len(self.course.asked):,} requests for {settings.length} tokens, so it "
                "seems never to end. If it does need more, raise its setting `patience`"
            )
        self.course.asked.append(states)

    def _checked(self, ids: Any, verb: str) -> Tensor:
        fault, shape = self._program.fault, (self.start + self.length,)
        if not isinstance(ids, Tensor) or ids.shape != shape or ids.dtype not in (torch.int64, torch.int32):
            found = f"a {ids.dtype} tensor of shape {tuple(ids.shape)}" if isinstance(ids, Tensor) else f"{ids!r:.40}"
            raise fault(f"{verb} {found}. A canvas is a tensor of ids like the one that it got, of shape {shape}")
        ids, size = ids.to("cpu", torch.long, copy=True), self._model.vocabulary_size or torch.inf
        is_unknown = ((ids < 0) | (ids >= size)) & (ids != self._mask_id)
        is_unknown[: self.start] &= ids[: self.start] != self._prompt
        if is_unknown.any():
            raise fault(f"{verb} a canvas with the id {int(ids[is_unknown][0])}, which is no token of this model")
        return ids

    def _finished(self, ids: Any) -> Tensor:
        ids, fault = self._checked(ids, "returned"), self._program.fault
        state = self.state(ids)
        if not ids[: self.start].equal(self._prompt):
            raise fault(f"returned a changed prompt. The first {self.start} positions must stay as they are")
        if masks := int((state == MASKED).sum()):
            raise fault(f"returned masks at {masks} of its {self.length} positions. It must fill them all")
        if banned := set(state.tolist()) & set(self._model.banned_ids):
            raise fault(f"returned the special token {min(banned)}, which no strategy may write with this model")
        if not self.course.asked:
            raise fault("returned without a pass. Yield a canvas to get the model's predictions")
        if self._procedure.block and len(self._blocks) > 1 and not self._given.has_read_blocks:
            raise fault("never reads self.blocks, so `block` would have no effect. Decode them in turn, or remove it")
        return state

    def _stopped(self, states: Tensor) -> Tensor | None:
        """The result, if the canvases agree in whole blocks up to one that holds an end token.

        They must all have gone on to a later block, since a full block may be a draft that is still to be revised.
        """
        for block in self._blocks if len(states) else ():
            own = states[:, : block.stop - self.start]
            has_gone_on = (states[:, block.stop - self.start :] != MASKED).any(dim=1).all()
            if (own == MASKED).any() or (own != own[0]).any() or not has_gone_on:
                break
            if ends := [token for token in own[0].tolist() if token in self._model.end_ids]:
                return pad(own[0], (0, self.length - len(own[0])), value=ends[0])
        return None

    @counted_by_rows()
    def _show(self, ids: Any) -> None:
        self.course.states.append((max(0, self.step), self.state(self._checked(ids, "showed"))))

    @counted_by_rows()
    def _uniform(self, label: object = "") -> Tensor:
        in_prompt = self._noise.uniform(self.step, f"prompt plug-in {label}", self.start)
        return torch.cat([in_prompt[0], self._noise.uniform(self.step, f"plug-in {label}", self.length)[0]])

    def _seed(self, purpose: str) -> int:
        return int(self._noise.addresses(self.step, f"plug-in {purpose}", 1)) % 2**32
