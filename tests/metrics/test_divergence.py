"""The distance from the truth, against closed forms."""

from itertools import product

import numpy as np
import pytest
from scipy.special import rel_entr
from scipy.stats import binom
from support.denoisers import random_chain

from care_eval.metrics.divergence import bigram_divergence
from care_eval.models.chain import Chain

# Of its 3,600 pairs, a half are all but impossible.
_WEIGHTS = np.random.default_rng(0).pareto(2, (60, 60)) * np.random.default_rng(1).integers(2, size=(60, 60)) + 1e-5
SPARSE = Chain(tuple(map(str, range(60))), _WEIGHTS / _WEIGHTS.sum(axis=1, keepdims=True))


def sampler(chain, temperature=1, careless=0):
    """A careless word ignores the one before it, as the words of one parallel step do."""
    weights = chain.transitions ** (1 / temperature)
    steps = weights / weights.sum(axis=1, keepdims=True)
    return Chain(chain.words, (1 - careless) * steps + careless * chain.stationary)


def measured(chain, other, texts, length, seed=0):
    rng, ends = np.random.default_rng(seed), other.transitions.cumsum(axis=1)[:, :-1]
    words = [rng.choice(len(chain.words), texts, p=other.stationary)]
    for uniforms in rng.random((length, texts, 1)):
        words.append((ends[words[-1]] < uniforms).sum(axis=1))
    paths = np.transpose(words)
    return bigram_divergence(chain, paths[:, :1].tolist(), paths[:, 1:].tolist())


def kl_rate(chain, other):
    return other.stationary @ rel_entr(other.transitions, chain.transitions).sum(axis=1)


@pytest.mark.parametrize("flaw", [{}, {"temperature": 0.5}, {"temperature": 2}, {"careless": 0.3}])
def test_where_no_pairs_are_pooled_it_is_the_kl_rate(flaw):
    chain = random_chain(5)
    other = sampler(chain, **flaw)
    assert measured(chain, other, 400, 200) == pytest.approx(kl_rate(chain, other), rel=0.04, abs=3e-4)


@pytest.mark.parametrize("flaw", [{"careless": 0.2}, {"temperature": 0.3}], ids=["impossible pairs", "collapse"])
def test_where_pairs_are_pooled_it_is_most_of_the_kl_rate_and_no_more(flaw):
    other = sampler(SPARSE, **flaw)
    assert 0.4 < 0.75 * kl_rate(SPARSE, other) < measured(SPARSE, other, 250, 128) < 1.02 * kl_rate(SPARSE, other)


def test_over_all_possible_samples_its_mean_is_lowest_at_the_truth_and_zero_there():
    chain, texts = Chain(("a", "b"), np.array([[0.7, 0.3], [0.5, 0.5]])), 40
    values = [bigram_divergence(chain, [[0]] * texts, [[0]] * k + [[1]] * (texts - k)) for k in range(texts + 1)]
    means = {q: binom.pmf(range(texts + 1), texts, q) @ values for q in (0.6, 0.68, 0.7, 0.72, 0.8)}
    assert min(means, key=means.get) == 0.7
    # Plain counting would give 1 / 80.
    assert means[0.7] == pytest.approx(0, abs=3e-4)


def test_few_texts_do_not_let_a_colder_or_hotter_sampler_pass_the_truth():
    cases = product((0.8, 1, 1.25), range(12))
    values = np.reshape([measured(SPARSE, sampler(SPARSE, each), 60, 32, seed) for each, seed in cases], (3, -1))
    cold, exact, hot = values.mean(axis=1)
    assert abs(exact) < 0.005 and min(cold, hot) > 0.015


def test_texts_without_a_pair_have_no_distance():
    assert bigram_divergence(SPARSE, [[], [3]], [[1], []]) is None
