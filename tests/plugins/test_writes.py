import pytest
import torch

import care_eval
from care_eval import RemaskingStrategy, UnmaskingOrder
from care_eval.errors import UserError


def sampled(base, body, method="select"):
    scope = {"torch": torch}
    answer = "self.best" if base is UnmaskingOrder else "self.worst"
    first = "logits" if method == "select" else "read"
    exec(f"def {method}(self, {first}, history, step):\n {body}\n return {answer}(self.confidence)", scope)
    (sample,) = care_eval.sample("markov", type("Mine", (base,), {method: scope[method]}), "we must", steps=4)
    return sample.token_ids


@pytest.mark.parametrize("base", [UnmaskingOrder, RemaskingStrategy])
@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("logits[..., 3] = -1e9", "logits"),
        ("logits /= 2", "logits"),
        ("logits[0].view(-1).mul_(2)", "logits"),
        ("torch.neg(logits, out=logits)", "logits"),
        ("logits.numpy()[0, -1, 0] = 5", "logits"),
        ("logits.data[0, -1, 0] = 5", "logits"),
        ("history[-1][0, -1] = 7", "history"),
        ("history[-1][:, -2:] = history[-1][:, -2:].flip(1)", "history"),
        ("history[0].zero_()", "history"),
        ("history[-1].numpy()[0, -1] += 1", "history"),
        ("history[-1] = history[-1] + 1", "history"),
        ("history.append(history[-1])", "history"),
    ],
)
def test_a_write_without_effect_is_an_error(base, body, name):
    with pytest.raises(UserError, match=f"Mine wrote to `{name}`, which has no effect.*clone"):
        sampled(base, body)


@pytest.mark.parametrize("method", ["select", "select_batch"])
@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("self.candidates = self.candidates * 0", "self.candidates"),
        ("self.candidates[:, -1] = 7", "self.candidates"),
        ("self.candidates += 1", "self.candidates"),
        ("self.candidates.numpy()[0, -1] += 1", "self.candidates"),
        ("history[-1][0, -1] = 7", "history"),
    ],
)
def test_an_order_cannot_choose_the_tokens(method, body, name):
    with pytest.raises(UserError, match=f"wrote to `{name}`"):
        sampled(UnmaskingOrder, body, method)


def test_nor_can_a_measure_of_the_whole_batch():
    with pytest.raises(UserError, match="wrote to `logits`"):
        sampled(UnmaskingOrder, "read(lambda logits: logits.mul_(2)[:, 0], self.masked)", "select_batch")


@pytest.mark.parametrize(
    "body",
    [
        "logits = logits / 2; logits[..., 0] = 0; history = history[::-1]",
        "own = self.candidates.clone(); own += 1; self.last = history[-1]",
        "mask = self.masked; mask &= self.confidence > 0",
    ],
)
def test_copies_and_state_of_its_own_may_be_written_to(body):
    assert sampled(UnmaskingOrder, body) == care_eval.sample("markov", "none", "we must", steps=4)[0].token_ids
