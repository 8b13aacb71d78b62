"""The stop at an end token."""

import pytest
import torch
from support.decoders import decoder, prompts_of
from support.denoisers import Scripted, run

from care_eval.decoding.budgets import Cost, affordable_steps
from care_eval.decoding.methods import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.strategies.methods import method_of


def ending_at(place, length):
    logits = torch.zeros(length, 3)
    logits[:, 0], logits[place, 2] = 5, 50
    model = Scripted(logits)
    model.end_ids = (2,)
    return model


def test_an_end_at_70_takes_three_blocks():
    decoded = run(ending_at(70, 256), "none:block=32,stop_at_end=true", 256, 256, token_temp=0, traced=[0])
    assert int(decoded.nfe) == 96
    assert decoded.tokens[0].tolist() == [0] * 70 + [2] + [0] * 25 + [2] * 160
    assert [event["position"] for event in decoded.histories[0].events if event["action"] == "fill"] == [
        *range(96, 256)
    ]


@pytest.mark.parametrize("name", ["none", "high_entropy", "remdm_cap", "p2", "wino", "twin:t2m", "twin:random"])
def test_the_text_up_to_the_end_is_unchanged(name):
    ends, prompts = tuple(range(6)), prompts_of(2, 3, 4, 5, 6, 7)
    whole, stopped = (
        run(decoder(2, 32, end_ids=ends), f"{name}:block=4,stop_at_end={stop}", 24, 24, prompts) for stop in (0, 1)
    )
    for one, other in zip(whole.tokens.tolist(), stopped.tokens.tolist(), strict=True):
        end = next((place for place, token in enumerate(one) if token in ends), 24)
        assert one[: end + 1] == other[: end + 1]
    assert (stopped.nfe <= whole.nfe).all()
    assert stopped.nfe.sum() < whole.nfe.sum()


def test_a_budget_counts_the_passes_that_the_stop_leaves():
    def measure(method, steps):
        decoded = generate(ending_at(10, 32), [()], method, DecodeSettings(32, steps, 0, 0), Noise(0, [0]))
        return Cost.of(decoded.nfe, decoded.steps_used)

    method = method_of("none:block=8,stop_at_end=true")
    assert method.adaptive
    assert affordable_steps(method, 32, 8, measure) == (17, 8, False)
    assert affordable_steps(method, 32, 20, measure) == (32, 16, True)
