from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import ttest_1samp, ttest_rel
from support.denoisers import random_chain, run

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import PassContext
from care_eval.metrics.divergence import bigram_distance, squared_bigram_distance
from care_eval.metrics.mauve_score import mauve_score
from care_eval.metrics.readings import ChainEvaluator, NgramFeaturizer
from care_eval.models.chain import Chain
from care_eval.models.markov import MarkovDenoiser
from care_eval.tasks.corpora import sotu_passages


@pytest.fixture(scope="module")
def chain():
    return Chain.fit(lambda: sotu_passages(250))


@pytest.fixture(scope="module")
def prompts(chain):
    return [chain.draw_prompt(42, number, 64, 128) for number in range(250)]


def enumerated(chain, known, place):
    """p(word at `place` | all other known words), by summing over every text."""
    start = np.linalg.matrix_power(chain.transitions, 500)[0]
    weights = np.zeros(len(chain.words))
    for text in product(range(len(chain.words)), repeat=len(known)):
        if all(word in (None, text[other]) for other, word in enumerate(known) if other != place):
            weights[text[place]] += start[text[0]] * chain.transitions[text[:-1], text[1:]].prod()
    return weights / weights.sum()


@pytest.mark.parametrize("prompt", [(), (2,), (0, 1)])
def test_logits_equal_enumeration_for_every_pattern_of_masks(prompt):
    chain, words = random_chain(3), [1, 0, 2, 2]
    model = MarkovDenoiser(chain, 4)
    for masked in product([False, True], repeat=4):
        canvas = Canvas.blank([prompt], 4).commit(~torch.tensor([masked]), torch.tensor([words]))
        probabilities = model.head(model.hidden(canvas, PassContext(0, 1))[0]).softmax(dim=-1)
        known = [*prompt, *(None if hidden else word for word, hidden in zip(words, masked, strict=True))]
        expected = [enumerated(chain, known, len(prompt) + place) for place in range(4)]
        np.testing.assert_allclose(probabilities, expected, atol=1e-6)


def test_distances_beyond_the_stored_powers(chain):
    model, canvas = MarkovDenoiser(chain, 128), Canvas.blank([[5]], 128)
    probabilities = model.head(model.hidden(canvas, PassContext(0, 1))[0]).softmax(dim=-1)
    for distance in (1, 7, 128):
        expected = np.linalg.matrix_power(chain.transitions, distance)[5]
        np.testing.assert_allclose(probabilities[distance - 1], expected, rtol=1e-4)


def test_perplexity_of_a_two_word_chain_has_its_closed_form():
    two_words = Chain(("a", "b"), np.array([[0.9, 0.1], [0.3, 0.7]]))
    rate = -0.75 * (0.9 * np.log(0.9) + 0.1 * np.log(0.1)) - 0.25 * (0.3 * np.log(0.3) + 0.7 * np.log(0.7))
    assert two_words.perplexity == pytest.approx(np.exp(rate))
    nll, tokens = ChainEvaluator(two_words).likelihoods(["b a", "", "a"], [" b b", " b a", ""])
    assert nll == pytest.approx([-np.log(0.1 * 0.7), -np.log(0.25 * 0.3), 0])
    assert tokens.tolist() == [2, 2, 0]
    assert bigram_distance(two_words, [[0, 0, 0]]) == pytest.approx(1 - 0.75 * 0.9)


def test_fitting_counts_true_neighbours_only():
    fitted = Chain.fit(lambda: ["A b a b a rare b", "b a"], size=2)
    assert fitted.words == ("a", "b")
    np.testing.assert_allclose(fitted.transitions, [[0.5 / 3, 2.5 / 3], [3.5 / 4, 0.5 / 4]])


def test_random_order_at_one_token_a_step_samples_the_chain_and_confidence_does_not(chain, prompts):
    def measured(strategy, count):
        own = prompts[:count]
        tokens = run(MarkovDenoiser(chain, 128), strategy, 128, 128, [p.prefix_ids for p in own]).tokens.tolist()
        texts = [chain.continuation([], ids)[0] for ids in tokens]
        nll = ChainEvaluator(chain).likelihoods([p.prefix for p in own], texts).nll / 128
        return (nll.mean() - np.log(chain.perplexity)) / (nll.std(ddof=1) / count**0.5), bigram_distance(chain, tokens)

    errors, distance = measured("random_order", 250)
    assert abs(errors) < 3
    assert distance == pytest.approx(bigram_distance(chain, [p.reference_ids for p in prompts]), abs=0.01)
    assert measured("none", 30)[0] < -10


@pytest.mark.parametrize("count", [100, 250])
def test_its_own_text_scores_high_and_shuffled_under_a_tenth(chain, prompts, count):
    def features(texts):
        return NgramFeaturizer().features(texts).last

    rng = np.random.default_rng(0)
    references = features([prompt.reference for prompt in prompts[:count]])
    texts = [chain.draw_prompt(7, number, 64, 128).reference for number in range(count)]
    shuffled = [" ".join(rng.permutation(text.split())) for text in texts]
    assert mauve_score(features(texts), references, count // 10).value > 0.85
    assert mauve_score(features(shuffled), references, count // 10).value < 0.1


def colder(chain, temperature):
    weights = chain.transitions ** (1 / temperature)
    return Chain(chain.words, weights / weights.sum(axis=1, keepdims=True))


def every_text(chain, sampler, prefix_tokens, length):
    """Each prefix of the chain with each of the sampler's continuations, and their probability."""
    for path in product(range(len(chain.words)), repeat=prefix_tokens + length):
        steps = [
            (chain if n < prefix_tokens else sampler).transitions[path[n - 1], path[n]] for n in range(1, len(path))
        ]
        yield path[:prefix_tokens], path[prefix_tokens:], chain.stationary[path[0]] * np.prod(steps)


@pytest.mark.parametrize(("count", "prefix_tokens", "length"), [(2, 1, 2), (3, 0, 2), (2, 0, 3), (2, 2, 1)])
@pytest.mark.parametrize("temperature", [1, 0.5, 2])
def test_the_squared_distance_is_unbiased_over_all_possible_samples(count, prefix_tokens, length, temperature):
    chain = Chain(("a", "b"), np.array([[0.9, 0.1], [0.3, 0.7]]))
    truth = np.array([[0.75 * 0.9, 0.75 * 0.1], [0.25 * 0.3, 0.25 * 0.7]])
    texts, shares = list(every_text(chain, colder(chain, temperature), prefix_tokens, length)), np.zeros((2, 2))
    for prefix, text, chance in texts:
        path = prefix[-1:] + text
        np.add.at(shares, (path[:-1], path[1:]), chance / (len(path) - 1))
    drawn = (zip(*sample, strict=True) for sample in product(texts, repeat=count))
    mean = sum(np.prod(chances) * squared_bigram_distance(chain, before, own) for before, own, chances in drawn)
    assert mean == pytest.approx(((shares - truth) ** 2).sum() / (truth**2).sum(), abs=1e-12)
    assert (mean > 1e-4) == (temperature != 1)


def test_true_samples_have_a_mean_of_zero_after_any_prompts_and_one_text_has_no_distance():
    chain = random_chain(3)
    texts = [(text, chain.transitions[2, text[0]] * chain.transitions[text]) for text in product(range(3), repeat=2)]
    terms = [p * q * squared_bigram_distance(chain, [[2], [2]], [a, b]) for (a, p), (b, q) in product(texts, repeat=2)]
    assert sum(terms) == pytest.approx(0, abs=1e-12)
    assert squared_bigram_distance(chain, [[2], []], [[0, 1], [0]]) is None


def test_a_colder_sampler_beats_the_truth_in_total_variation_and_loses_in_the_squared_distance(chain):
    def distances(sampler, seed):
        starts = [chain.draw_prompt(seed, number, 1, 0).prefix_ids for number in range(100)]
        words, cumulative = [np.ravel(starts)], sampler.transitions.cumsum(axis=1)
        for uniforms in np.random.default_rng(seed).random((32, 100, 1)):
            words.append((cumulative[words[-1]] < uniforms).sum(axis=1))
        texts = np.transpose(words[1:]).tolist()
        return bigram_distance(chain, texts), squared_bigram_distance(chain, starts, texts)

    true, cold = (np.array([distances(each, seed) for seed in range(8)]) for each in (chain, colder(chain, 0.9)))
    total_variation, squared = ttest_rel(cold, true).statistic
    assert total_variation < -3 and squared > 3
    assert ttest_1samp(true[:, 1], 0).pvalue > 0.05
