"""The way that a Sampler's text took, from which its remasks are counted and its trace is made."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import torch
from torch import Tensor

from care_eval.decoding.blocks import Block
from care_eval.decoding.canvas import MASKED
from care_eval.decoding.prediction import Candidates
from care_eval.decoding.step import Step


class Course:
    """A *state* has the ids of a canvas's generated positions."""

    def __init__(self) -> None:
        #: For each request, the (canvases, length) states that it had after the sample's own prompt.
        self.asked: list[Tensor] = []
        #: The states that the text went through, each after the number of its step. The sampler may show them.
        self.states: list[tuple[int, Tensor]] = []
        self.has_ended = False
        #: Digests of each state that a pass's `commit` has made, with that pass's own state.
        self._descents: set[int] = set()
        self._draws: dict[bytes, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def note_draws(self, state: Tensor, tokens: Tensor, confidence: Tensor) -> None:
        """The arrays fill as the pass is read."""
        self._draws[state.numpy().tobytes()].append((tokens, confidence))

    def note_descent(self, parent: Tensor, child: Tensor) -> None:
        self._descents.add(_digest(parent, child))

    def end(self, result: Tensor) -> None:
        self.states, self.has_ended = [*(self.states or self._inferred(result)), (len(self.asked) - 1, result)], True

    def _inferred(self, result: Tensor) -> list[tuple[int, Tensor]]:
        """Goes back from the result, through the canvas of each request that leads to what followed."""
        found, state, following = [], result, result[None]
        for number, asked in reversed(list(enumerate(self.asked))):
            if not len(asked):
                continue
            lost = (asked != MASKED) & (asked != state)
            nearest = 0
            if len(asked) > 1:
                unrelated = [_digest(each, state) not in self._descents for each in asked]
                distances = [int((each != following).sum()) for each in asked]
                *_, nearest = min(zip(lost.sum(dim=1).tolist(), unrelated, distances, count(), strict=False))
            # A token that only some of the canvases had, and that did not last, was only tried.
            state = asked[nearest].masked_fill(lost[nearest] & (asked != asked[nearest]).any(dim=0), MASKED)
            following = asked
            found.append((max(0, number - 1), state))
        return found[::-1]

    def probabilities(self, states: Sequence[Tensor]) -> list[Tensor]:
        """Each state's tokens as the last pass on an earlier one drew them. NaN for a token that it did not draw."""
        found, draws = [], self._draws[torch.full_like(states[0], MASKED).numpy().tobytes()]
        for state in states:
            known = torch.full(state.shape, torch.nan, dtype=torch.float64)
            for tokens, confidence in draws:
                known = torch.where(tokens == state, confidence, known)
            found.append(known)
            draws = self._draws.get(state.numpy().tobytes(), draws)
        return found


def _digest(*states: Tensor) -> int:
    return hash(tuple(state.numpy().tobytes() for state in states))


def retrace(step: Step, courses: Sequence[Course]) -> None:
    """Takes a blank batch along its samples' courses, as the loop would."""
    moves: dict[int, dict[int, list[tuple[Tensor, Tensor]]]] = defaultdict(lambda: defaultdict(list))
    for row, course in enumerate(courses):
        numbers, states = zip(*course.states, strict=True)
        for number, state, known in zip(numbers, states, course.probabilities(states), strict=True):
            moves[number][row].append((state, known))

    requests, length = torch.tensor([len(each.asked) for each in courses]), step.canvas.length
    whole = Block(torch.ones(length, dtype=torch.bool), 0, length, 0, int(requests.max()), length)
    goal, confidence = torch.full_like(step.canvas.tokens, MASKED), torch.zeros_like(step.confidence)
    for number in range(whole.steps):
        step.begin(whole, number, to_the_end=True)
        for turn in range(max(map(len, moves[number].values()), default=0)):
            for row, own in moves[number].items():
                state, known = own[min(turn, len(own) - 1)]
                goal[row, : len(state)], confidence[row, : len(state)] = state, known
            drawn, gone = Candidates(goal, confidence, confidence), step.visible & (goal == MASKED)
            step.edit(step.visible & ~gone & (goal != step.canvas.tokens), drawn)
            step.commit(goal != MASKED, drawn)
            step.remask(gone)
        step.end(number < requests)
