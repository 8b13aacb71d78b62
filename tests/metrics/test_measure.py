import numpy as np
import pytest
from support.checkpoints import sotu_texts

from care_eval.metrics.measure import Measurer, Texts
from care_eval.metrics.networks import load_featurizer
from care_eval.metrics.readings import Likelihoods, NgramFeaturizer
from care_eval.models.downloads import download_model
from care_eval.planning.registry import Registry

JUNK = "это не английский текст вовсе"


class OneNatPerCharacter:
    def likelihoods(self, prefixes, texts):
        return Likelihoods(np.array([float(len(t)) for t in texts]), np.array([len(t.split()) for t in texts]))


def read(texts, featurizer=None):
    words = [text.split() for text in texts]
    return Texts.read([""] * len(texts), texts, words, OneNatPerCharacter(), featurizer or NgramFeaturizer())


def human(start, count, words=40):
    return [" ".join(text.split()[20 : 20 + words]) for text in sotu_texts(400)[start : start + count]]


def measure(texts, references, buckets=5):
    columns, notes = Measurer(read(references), read(human(200, 100)).last, buckets).measure(read(texts))
    return columns, "; ".join(notes)


def test_perplexity_is_weighted_by_token():
    assert read(["a b", "aaa bbb cc d e ff"]).perplexity == pytest.approx(np.exp((3 + 17) / 8))


def test_empty_texts_are_counted_and_rejected():
    columns, notes = measure(human(0, 40) + [""] * 9 + ["\n"], human(50, 50))
    counts = [columns[name] for name in ("n", "n_accepted", "n_empty", "n_references", "acceptance")]
    assert counts == [50, 40, 10, 40, 0.8]
    assert "40 scored, 10 empty" in notes
    assert "noisy: 40 texts" in notes
    assert columns["mauve_sd"] > 0
    assert columns["mauve_seeds"] == "25 26 27 28 29"


def test_only_empty_texts_give_no_metric_and_a_reason():
    columns, notes = measure([""] * 30, human(0, 30))
    metrics = ("mauve", "mauve_pooled", "mauve_unfiltered", "ppl", "self_bleu", "distinct_3", "entropy")
    assert [columns[name] for name in metrics] == [None] * 7
    assert columns["acceptance"] == 0
    assert "30 empty" in notes
    assert "rejected every text" in notes


def test_rejected_texts_lower_the_unfiltered_score_and_take_their_references_with_them():
    references = human(0, 100)
    columns, notes = measure([*references[:80], *[JUNK] * 20], references, buckets=10)
    assert columns["mauve"] == pytest.approx(1)
    assert columns["mauve_unfiltered"] < 0.9
    assert columns["ppl"] == columns["ppl_human"] == read(references[:80]).perplexity
    assert (columns["acceptance"], columns["mauve_buckets"]) == (0.8, 10)
    assert "20 not English" in notes


def test_five_texts_give_perplexity_but_no_mauve():
    columns, notes = measure(human(0, 5), human(5, 5))
    assert (columns["mauve"], columns["mauve_human"]) == (None, None)
    assert columns["ppl"] > 1
    assert "no MAUVE: too few texts (5 against 5" in notes


def test_the_human_score_uses_other_documents():
    columns, notes = measure(human(0, 100), human(0, 100), buckets=10)
    assert 0.3 < columns["mauve_human"] < 0.999 < columns["mauve"]
    assert notes == ""


def test_short_texts_are_flagged():
    assert (
        "lengths differ: the texts average 10 tokens, the references 40" in measure(human(0, 30, 10), human(30, 30))[1]
    )


def test_endings_are_not_flagged_for_features_that_ignore_them():
    assert "endings" not in measure([text + "." for text in human(0, 30)], human(30, 30))[1]


def test_a_full_stop_ruins_mauve_but_not_the_pooled_score_and_is_flagged():
    featurizer = load_featurizer(download_model(Registry().resolve("distilgpt2"), None))
    pool = np.random.default_rng(0).permutation(human(0, 200, words=20)).tolist()
    measurer = Measurer(read(pool[:100], featurizer), None, 10)
    plain, plain_notes = measurer.measure(read(pool[100:], featurizer))
    stopped, notes = measurer.measure(read([text + "." for text in pool[100:]], featurizer))
    assert min(plain["mauve"], plain["mauve_pooled"], stopped["mauve_pooled"]) > 0.8
    assert stopped["mauve"] < 0.2
    assert any("endings differ: 100%" in note for note in notes)
    assert not any("endings" in note for note in plain_notes)
