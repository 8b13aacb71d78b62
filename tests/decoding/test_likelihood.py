import math
from itertools import pairwise, product

import numpy as np
import pytest
from support.denoisers import Counting, random_chain, run

from care_eval.decoding.likelihood import is_greedy, masked_likelihood
from care_eval.decoding.noise import Noise
from care_eval.models.markov import MarkovDenoiser

CHAIN = random_chain(3, seed=2)
MODEL = MarkovDenoiser(CHAIN, 5)


def test_for_a_perfect_model_the_bound_is_the_likelihood_even_with_fewer_draws_than_tokens():
    words, model = [2, 0, 1, 1, 2], Counting(MODEL)
    exact = sum(math.log(CHAIN.transitions[pair]) for pair in pairwise([1, *words]))
    found = [masked_likelihood(model, [1], words, 3, Noise(seed, [0]), 2) for seed in range(400)]
    values = np.array([value for value, _ in found])
    assert abs(values.mean() - exact) < 3 * values.std() / 20 < 0.05 * -exact
    assert sum(passes for _, passes in found) == model.passes[(1,)] == 1200
    assert masked_likelihood(model, [1], words, 3, Noise(0, [0]), 8)[0] == pytest.approx(values[0])


def test_only_what_greedy_decoding_writes_is_greedy():
    greedy = [list(words) for words in product(range(3), repeat=3) if is_greedy(MODEL, [1], words)[0]]
    assert greedy == run(MODEL, "none", 3, 3, token_temp=0).tokens.tolist()
