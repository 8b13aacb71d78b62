import math
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from support.checkpoints import sotu_texts

from care_eval.metrics import diversity
from care_eval.metrics.diversity import distinct, self_bleu, unigram_entropy
from care_eval.metrics.readings import is_english


def nltk_self_bleu(texts):
    smoothing = SmoothingFunction().method1
    pairs = permutations([text.split() for text in texts], 2)
    return np.mean([sentence_bleu([reference], text, smoothing_function=smoothing) for text, reference in pairs])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from("abcd"), max_size=14).map(" ".join), min_size=2, max_size=6))
def test_self_bleu_equals_nltk_on_ragged_sets(texts):
    assert self_bleu(texts) == pytest.approx(nltk_self_bleu(texts), abs=1e-12)


def test_self_bleu_equals_nltk_on_real_text_in_any_number_of_chunks(monkeypatch):
    texts = sotu_texts()[:12]
    expected = nltk_self_bleu(texts)
    monkeypatch.setattr(diversity, "_FEWEST_ROWS", 1)
    for pairs, common in ((10**6, 0), (60, 0.3), (5, 1)):
        monkeypatch.setattr(diversity, "_COMMON", common)
        monkeypatch.setattr(diversity, "_PAIRS_AT_ONCE", pairs)
        assert self_bleu(texts) == pytest.approx(expected, abs=1e-12)


def test_self_bleu_of_very_short_texts():
    assert math.isfinite(self_bleu(["", "a", "let it go", "let go it"]))
    assert self_bleu(["let it go", "let go it"]) == pytest.approx(0.149535, abs=1e-6)
    assert self_bleu(["let it go", "let it go"]) == pytest.approx(0.562341, abs=1e-6)
    assert self_bleu(["a b c d e", "f g h i j"]) == 0
    assert self_bleu(["alone"]) is None


def test_distinct_pools_texts_but_no_trigram_spans_two():
    assert distinct(["a b c a b c", "a b c", "d e"]) == 3 / 5
    assert distinct(["a b", ""]) is None


def test_entropy_is_taken_per_sample():
    assert unigram_entropy(["aaaa"]) == 0
    assert unigram_entropy(["aabc"]) == pytest.approx(1.039721, abs=1e-6)
    assert unigram_entropy([range(128)]) == pytest.approx(math.log(128))
    assert unigram_entropy(["aa", "bb"]) == 0
    assert unigram_entropy([]) is None


@pytest.mark.parametrize(
    ("text", "accepted"),
    [
        ("a" * 85 + "é" * 15, True),
        ("a" * 84 + "é" * 16, False),
        ("a" * 98 + "語" * 2, True),
        *[("a" * 97 + character * 3, False) for character in "語ひカ한。𠀀"],
        ("", False),
        (" \n ", False),
    ],
)
def test_the_filter_at_its_thresholds(text, accepted):
    assert is_english(text) == accepted


def test_self_bleu_of_very_many_texts_is_a_seeded_estimate(monkeypatch):
    texts = [" ".join(map(str, row)) for row in np.random.default_rng(0).integers(8, size=(600, 12))]
    exact = diversity.self_bleu(texts)
    monkeypatch.setattr(diversity, "SELF_BLEU_TEXTS", 300)
    assert exact != diversity.self_bleu(texts) == diversity.self_bleu(texts) == pytest.approx(exact, rel=0.03)
