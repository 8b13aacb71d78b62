"""Short runs of the benchmarks' simulations. Each bound is one that the stated rate passes 199 times in 200."""

import pytest
from scipy import stats

from benchmarks.conclusions import equal_samplers
from benchmarks.verdicts import EQUAL_SCORES, GAPS, UNLIKE, Sampler, Size, null_cases, simulate, tuned, two

SMALL, STUDIES = Size(seeds=2, texts=40), 30


def most(rate, studies):
    return stats.binom.ppf(0.995, studies, rate) / studies + 1e-9


@pytest.mark.parametrize("case", null_cases(SMALL))
def test_equal_samplers_seldom_get_a_verdict_and_their_intervals_cover(case):
    rates = simulate(null_cases(SMALL)[case], STUDIES)
    assert rates["verdicts"].max() <= most(0.05, STUDIES)
    assert 1 - rates["cover"].min() <= most(0.05, STUDIES)


def test_one_strategy_with_independent_noise_is_seldom_better_or_worse_than_itself():
    conclusions = equal_samplers(12, Size(seeds=1, texts=24))["conclusion"]
    assert conclusions.isin(["better", "worse", "trade-off"]).mean() <= most(0.05, 12)


@pytest.mark.parametrize("metric", EQUAL_SCORES)
def test_intervals_cover_for_different_samplers(metric):
    assert 1 - simulate(two(*EQUAL_SCORES[metric], SMALL), STUDIES, [metric])["cover"].item() <= most(0.05, STUDIES)


@pytest.mark.parametrize("case", UNLIKE)
def test_and_for_the_published_mauve_where_the_joint_gap_is_another(case):
    assert 1 - simulate(two(*UNLIKE[case], Size(1, 150)), 16, ["mauve"])["cover"].item() <= most(0.05, 16)


def test_tuning_on_the_tests_own_texts_would_fail_that():
    leaking = simulate(tuned(Sampler(), Size(seeds=1, texts=40), trial_seed=0), 40, ["ppl"])
    assert leaking["gap"].item() < -0.5 * leaking["se"].item()


@pytest.mark.parametrize(("metric", "gap", "power"), [("ppl", 2.1, 0.9), ("mauve", 0.03, 0.75)])
def test_three_seeds_find_a_small_gap(metric, gap, power):
    found = simulate(two(*GAPS[metric], Size()), 16, [metric]).iloc[0]
    assert found["gap"] == pytest.approx(gap, abs=found["se"])
    assert 1 - found["verdicts"] <= most(1 - power, 16)
