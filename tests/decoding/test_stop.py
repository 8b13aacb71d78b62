"""The stop at an end token."""

from functools import cache

import pytest
import torch
from support.decoders import decoder, prompts_of
from support.denoisers import Scripted, run
from support.studies import Study

from care_eval.decoding.budgets import Cost, affordable_steps
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.stages.listings import scored_shards
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import parse_strategy
from care_eval.verify.findings import Findings
from care_eval.verify.score_checks import check_passes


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

    method = procedure_of(parse_strategy("none:block=8,stop_at_end=true"))
    assert method.adaptive
    assert affordable_steps(method, 32, 8, measure) == (17, 8, False)
    assert affordable_steps(method, 32, 20, measure) == (32, 16, True)


@pytest.mark.parametrize("budget", [32, 50, 64])
def test_a_budget_never_gives_a_rule_so_many_steps_that_its_warm_up_fills_each_block(budget):
    @cache
    def decoded(steps):
        return generate(ending_at(10, 32), [()], method, DecodeSettings(32, steps, 0, 0), Noise(0, [0]))

    def measure(_, steps):
        return Cost.of(decoded(steps).nfe, decoded(steps).steps_used)

    method = procedure_of(parse_strategy("random:block=8,stop_at_end=true,fraction=0.3"))
    found = affordable_steps(method, 32, budget, measure)
    most = max(nfe for steps in range(4, 4 * budget + 1, 4) if (nfe := int(decoded(steps).nfe)) <= budget)
    assert int(decoded(found.steps).remasks) > 0
    assert found.nfe >= 0.9 * most


def test_verify_does_not_take_the_passes_that_the_stop_saved_for_a_miscount(tmp_path, masked_lm, gpt2):
    models = {"ending": {"source": str(masked_lm), "stop_ids": list(range(10, 300))}}
    grid = {"models": ["ending"], "strategies": ["none:block=4,stop_at_end=true"], "steps": [12]}
    study = Study(tmp_path, {"models": models}, {"evaluator": str(gpt2), "featurizer": "ngram"}, **grid).score()
    assert study.samples()["nfe"].min() < 12
    findings = Findings()
    uncounted = check_passes(study.store, scored_shards(study.store, study.plan.record), findings)
    assert (len(uncounted), findings.faults) == (1, [])
