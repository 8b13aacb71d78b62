from itertools import accumulate, pairwise

import pytest
import torch
from support.denoisers import REMASKING, Counting, random_chain, run, traced

from care_eval.models.markov import MarkovDenoiser

MODEL = MarkovDenoiser(random_chain(12), 128)
PROMPTS = [(1,), (2,), (3,)]


def visible(canvases, row):
    return [int((~canvas.masked[row]).sum()) for canvas in canvases]


@pytest.mark.parametrize("strategy", ["agreement", "random:fraction=0.3,block=16", "remdm_cap:eta=0.2", "t2m", "p2"])
def test_it_shows_as_many_tokens_as_the_strategy_does_at_its_fewest_from_then_on(strategy):
    _, original = traced(MODEL, strategy, 32, 24, PROMPTS, unmask_temp=0.25)
    decoded, twin = traced(MODEL, f"twin:{strategy}", 32, 24, PROMPTS, unmask_temp=0.25)
    for row in range(len(PROMPTS)):
        assert visible(twin, row) == list(accumulate(reversed(visible(original, row)), min))[::-1]
    assert not decoded.remasks.any()
    assert not any((~before.masked & after.masked).any() for before, after in pairwise(twin))


def test_a_step_that_commits_nothing_costs_nothing():
    model = Counting(MODEL)
    decoded, canvases = traced(model, "twin:high_entropy", 128, 128)
    rises = sum(before < after for before, after in pairwise([0, *visible(canvases, 0), 128]))
    assert decoded.nfe.item() == model.passes[(1,)] == decoded.passes_run == rises == 45


def test_the_six_rules_of_the_protocol_have_one_twin():
    first, *others = (run(MODEL, f"twin:{name}", 32, 32, PROMPTS, unmask_temp=0.25).tokens for name in REMASKING)
    assert all(torch.equal(first, other) for other in others)


def test_it_is_none_where_nothing_is_remasked():
    assert torch.equal(
        *(run(MODEL, name, 6, 6, PROMPTS, 0.25).tokens for name in ("twin:random:fraction=1e-9", "none"))
    )
