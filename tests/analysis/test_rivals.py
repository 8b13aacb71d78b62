import numpy as np
import pytest
from scipy import stats
from support.cells import joined, made_up

from care_eval.analysis.comparison import conclusions_of
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.selection import Side, find_pairs
from care_eval.analysis.several_answers import votes_by_item

ITEMS = 400


def answers(strategy, nfe, accuracy, seeds=(42,), token_temp=0.0, luck=0, items=ITEMS):
    """Each answer is right by chance, and all wrong ones agree, so that a vote has a binomial law."""
    marks = (np.random.default_rng([luck, nfe, len(strategy)]).random((len(seeds), items)) < accuracy) * 1.0
    rows = made_up(strategy, nfe, nfe, [nfe], seeds=seeds, task="gsm8k", n=items, token_temp=token_temp, by_steps=False)
    results = [list(map(str, own)) for own in marks]
    rows = rows.assign(score=marks.mean(axis=1), item_scores=list(marks), item_results=results, prompts_hash="same")
    return rows.assign(texts_hash=list(map("".join, results)), samples_hash=rows["samples_hash"] + str(token_temp))


def cheap(accuracy, nfe=20, strategy="none", **options):
    return answers(strategy, nfe, accuracy, seeds=range(1, 8), token_temp=1.0, **options)


def conclusion(own, *others, **options):
    cells = joined(answers("random", 64, own, **options), answers("none", 64, 0.4, **options), *others)
    return conclusions_of(find_pairs(cells, Side("random"), Side("none"))[0], cells, BY_SEED)[0]


def test_a_vote_that_does_as_well_is_named_with_the_most_answers_that_the_budget_pays_for():
    voters = cheap(0.7)
    found, accuracy = conclusion(stats.binom.sf(1, 3, 0.7), voters), votes_by_item(voters)[:, 2].mean()
    assert accuracy == pytest.approx(stats.binom.sf(1, 3, 0.7), abs=0.03)
    assert (found["conclusion"], found["rival_vote"]) == ("better", "3 × none at NFE 20 and token_temp 1")
    named = f"a vote of 3 answers of none at NFE 20 and token_temp 1 (accuracy {accuracy:.2f} in 60 passes)"
    assert f"; but against {named} it " in found["sentence"]


def test_the_best_of_several_votes_is_named_and_none_has_more_answers_than_seeds():
    found = conclusion(0.6, cheap(0.7), cheap(0.7, nfe=4))
    assert found["rival_vote"].startswith("7 × none at NFE 4") and "in 28 passes) it is worse" in found["sentence"]


def test_a_strategy_that_beats_every_vote_has_no_rival():
    found = conclusion(0.95, cheap(0.7))
    assert found["rival_vote"] is None and "it beats the study's best vote within that compute" in found["sentence"]


@pytest.mark.parametrize(
    "voters",
    [
        cheap(0.9, nfe=40),
        cheap(0.9, strategy="margin"),
        cheap(0.9, strategy="none:block=32,cache=dual"),
        cheap(0.9).assign(texts_hash="identical"),
        cheap(0.9).assign(prompts_hash=list("abcdefg")),
        cheap(0.9).assign(item_results=None),
        cheap(0.9).assign(setup="another"),
    ],
)
def test_what_gives_no_fair_vote_is_no_rival(voters):
    assert "vote" not in conclusion(0.6, voters)["sentence"]
