"""The methods text, of made-up cells."""

import re
from types import SimpleNamespace

import pytest
from support.cells import SETTING, joined, made_up
from support.figures import CODE_NAME

from care_eval.paper.methods import Methods

RUN = {"nfe_min": 1, "nfe_max": 1, "text_tokens": 128.0, "saturated": False, "dtype": "float32", "note_codes": "[]"}
RUN |= {"model_revision": "0123456789abcdef", "corpus_revision": "v1", "mauve_buckets": 25, "scorer_version": 99}


@pytest.fixture
def text_of(monkeypatch):
    monkeypatch.setattr("care_eval.paper.methods.is_scored", lambda store, study: False)

    def written(cells, trials=()):
        study = SimpleNamespace(trials=trials, tables=(), not_run={})
        text = Methods(None, study, cells.assign(samples_file=cells["samples_hash"], **RUN), {}).text
        assert not CODE_NAME.findall(re.sub(r"\$.*?\$|\\cite\{.*?\}", "", text).replace(r"\_", "_"))
        return " ".join(text.split())

    return written


def test_a_tuned_study_has_its_trials_grid_aim_and_each_budgets_setting(text_of):
    won = {
        ("none", 16): ("none", 16, 0.5),
        ("none", 32): ("none", 32, 0.1),
        ("high_entropy", 16): ("high_entropy:fraction=0.05", 8, 0.1),
        ("high_entropy", 32): ("high_entropy", 18, 0.1),
        ("threshold", 32): ("threshold", 128, 0.5),
    }
    parts = []
    for (method, budget), (strategy, steps, noise) in won.items():
        dials = [[f"tau={tau}" if method == "threshold" else ""] for tau in (0.6, 0.62, 0.61)]
        cells = made_up(strategy, steps, budget, [budget], unmask_temp=noise, by_steps=False, trials=2)
        parts.append(cells.assign(budget_dials=dials))
    grid = {"none": [{}], "high_entropy": [{"fraction": 0.05}, {"fraction": 0.15}], "threshold": [{}]}
    trial = SETTING | {"setup": "trials", "n": 100, "seeds": 1, "metric": "ppl"}
    trials = [
        trial
        | {"method": method, "settings": own, "unmask_temp": noise, "level": budget, "trials": 2 * len(grid[method])}
        for method, budget in won
        for own in grid[method]
        for noise in (0.1, 0.5)
    ]
    text = text_of(joined(*parts), trials)
    for words in (
        "A trial has 100 documents that the tests do not use, and 1 seed. The aim is the lowest perplexity.",
        "The grid has unmasking temperature 0.1 and 0.5 for every method; fraction 0.05 and 0.15 for High entropy.",
        "is 2 for No remasking, 4 for High entropy and 2 for Threshold.",
        "At 16 and 32 passes in turn, No remasking takes 16 and 32 steps (unmasking temperature 0.5 and 0.1);",
        "High entropy takes 8 and 18 steps (fraction 0.05 and 0.15, unmasking temperature 0.1);",
        r"Threshold, at 32 passes only, takes $\tau$ 0.6--0.62 (unmasking temperature 0.5).",
        "01234567 (LLaDA-8B-Base) and v1 (OpenWebText)",
    ):
        assert words in text


def sweep(strategy, temperatures=(0, 0.1, 0.25, 0.5), **columns):
    return joined(*(made_up(strategy, 64, 64, unmask_temp=noise, **columns) for noise in temperatures))


@pytest.mark.parametrize(
    ("cells", "claim"),
    [
        (sweep("none"), "and meets all 7 points of its checklist."),
        (sweep("none", seeds=[42]), "It misses point 6 (three or more seeds)."),
        (joined(sweep("none"), sweep("random", [0])), "0.25 and 0.5) only in part."),
        (sweep("none", task="gsm8k", score=0.5, item_scores=[[0.0, 1.0]] * 3), "open-ended text, and not claimed."),
    ],
)
def test_the_protocol_is_claimed_only_as_far_as_the_checklist_is_met(text_of, cells, claim):
    text = text_of(cells)
    assert (claim in text, "follows the CaRE protocol" in text) == (True, "meets all" in claim)


def test_a_method_is_listed_once_with_its_default_and_its_other_settings(text_of):
    text = text_of(joined(*(sweep(name, [0]) for name in ("random", "random:fraction=0.3", "random:block=32"))))
    assert "Random remasking (fraction 0.15, or 0.3 where stated; block 32 where stated)" in text


def test_token_temperatures_share_a_sentence_and_cut_off_answers_are_a_caveat(text_of):
    answers = {"task": "gsm8k", "score": 0.5, "item_scores": [[0.0, 1.0]] * 3, "cut_off": 0.25}
    text = text_of(joined(*(made_up("none", 8, 8, token_temp=temp, **answers) for temp in (0.5, 1.0))))
    assert text.count("We run") == 1 and "token temperature 0.5 and 1)" in text
    assert "The length cut off 25\\% of the answers." in text
    assert "Methods are compared" not in text


def test_a_setting_that_a_budget_may_set_is_not_given_as_fixed(text_of):
    dialled = made_up("threshold", 128, 16, [16], budget_dials=[["tau=0.6"]] * 3, by_steps=False)
    text = text_of(joined(dialled, made_up("threshold", 64, 40, budget_dials=[[]] * 3)))
    assert r"($\tau$ 0.9; where a budget sets $\tau$, its value is given below)" in text
