from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from benchmarks.verdicts import Sampler, Size, draw
from care_eval.metrics.by_document import error_by_document, noise_by_document
from care_eval.metrics.diversity import unigram_entropy
from care_eval.metrics.mauve_score import MIXTURES, SCALING, _area, mauve_of, projected, shares
from care_eval.metrics.measure import Texts
from care_eval.study.declarations import declared
from care_eval.study.declarations.metric import Metric

SMALL = Size(texts=30)


def two(size=SMALL, seed=0, **flaws):
    return [draw(Sampler(0.8, noise=noise, **flaws if noise else {}), 0, seed, size) for noise in (0, 1)]


@pytest.mark.parametrize("metric", [m for m in declared(Metric) if m.without_each], ids=lambda metric: metric.column)
@pytest.mark.parametrize("prompted", [True, False])
def test_leaving_each_text_out_equals_computing_the_metric_without_it(metric, prompted):
    own = two()[0]
    ids = [each[: length * 3 % 32] for length, each in enumerate(own.texts.token_ids)]
    ids[5] = ids[6]
    texts = Texts(*own.texts.__dict__.values())
    texts.text[:], texts.token_ids[:] = [own.chain.whole([], each) for each in ids], ids
    prefixes = own.prefix_ids if prompted else [[]] * len(ids)

    def given(rows):
        return (texts[rows],) if metric.of == "texts" else (own.chain, *([x[r] for r in rows] for x in (prefixes, ids)))

    rows = np.arange(len(ids))
    expected = [metric.compute(*given(np.delete(rows, row))) for row in rows]
    assert metric.without_each(*given(rows)) == pytest.approx(expected, rel=1e-9)


def test_a_mean_over_texts_gets_the_paired_t_test():
    a, b = two()
    differences = np.subtract(*([unigram_entropy([ids]) for ids in own.texts.token_ids] for own in (a, b)))
    assert error_by_document([[a], [b]], "entropy")[:2] == pytest.approx((stats.sem(differences), 29))


def test_perplexity_follows_from_each_texts_share_of_the_ratio_and_a_rejected_one_has_none():
    sides, shares = two(Size(texts=400), rejected=0.3), []
    for own in sides:
        nll, tokens = own.texts.nll * own.texts.accepted, own.texts.tokens * own.texts.accepted
        level = nll.sum() / tokens.sum()
        shares.append(np.exp(level) * (nll - level * tokens) / tokens.sum())
    se, df, joint_gap = error_by_document([[own] for own in sides], "ppl")
    assert se == pytest.approx(np.linalg.norm(np.subtract(*shares)), rel=0.005)
    assert (df, np.isnan(joint_gap)) == (sides[1].texts.accepted.sum() - 1, True)


@pytest.mark.parametrize("metric", ["ppl", "mauve"])
def test_a_document_that_several_seeds_drew_counts_once(metric):
    a, b = two()
    once = error_by_document([[a], [b]], metric)
    assert error_by_document([[a] * 3, [b] * 3], metric) == pytest.approx(once, nan_ok=True)
    others = ([replace(own, documents=own.documents + 100 * seed) for seed in range(3)] for own in (a, b))
    assert error_by_document(list(others), metric)[0] == pytest.approx(once[0] / 3**0.5, rel=0.3)


def test_distinct_3_is_compared_on_as_many_texts():
    a = two()[0]
    fewer = draw(Sampler(0.8, rejected=0.4), 0, 0, SMALL)
    assert fewer.texts.accepted.sum() < 25
    assert error_by_document([[a], [fewer]], "distinct_3")[::2] == (0, 0)


def test_a_metric_without_a_quick_way_is_computed_without_each_text():
    a, b = two(Size(texts=8))
    metric = next(each for each in declared(Metric) if each.column == "self_bleu")
    slow = b.contributions(replace(metric, without_each=None, column="slow"), b.texts.accepted)
    assert slow == pytest.approx(b.contributions(metric, b.texts.accepted))
    assert error_by_document([[a], [b]], "mauve") is None


def test_the_curve_is_that_of_mauve_text():
    curve_of = import_module("mauve.compute_mauve").get_divergence_curve_for_multinomials
    rng = np.random.default_rng(0)
    labels = rng.integers(0, [[[7]], [[4]]], (2, 3, 40))
    weights = rng.integers(1, 4, (40, 2)).astype(float)
    found = mauve_of(*(shares(side, weights, 8) for side in labels))
    for weighing, value in zip(weights.T, found.T, strict=True):
        histograms = [[np.bincount(row, weighing, 8) / weighing.sum() for row in side] for side in labels]
        areas = [_area(curve_of(theirs, ours, MIXTURES, SCALING)) for ours, theirs in zip(*histograms, strict=True)]
        assert value == pytest.approx(areas)


@pytest.mark.parametrize("shape", [(60, 20), (20, 60)])
def test_the_projection_is_that_of_scikit_learn(shape):
    features = np.random.default_rng(0).normal(1, np.linspace(0.1, 3, shape[1]), shape).astype(np.float32)
    expected = PCA(0.9).fit_transform(normalize(features))
    assert abs(projected(features)) == pytest.approx(abs(expected), abs=1e-3)


@pytest.fixture(scope="module")
def sides():
    samplers = Sampler(careless=0.5), Sampler(rejected=0.3, noise=1)
    return [[draw(each, 0, seed, Size(2, 80, shared=True)) for seed in range(2)] for each in samplers]


@pytest.mark.parametrize(("metric", "versions"), [("ppl", 1), ("distinct_3", 2)])
def test_the_difference_of_two_points_has_the_error_of_the_pair(sides, metric, versions):
    found = noise_by_document(sides, metric)
    assert len(found) == versions
    assert np.linalg.norm(np.subtract(*found[-1][1])) == pytest.approx(error_by_document(sides, metric)[0])


def test_with_fewer_texts_more_trigrams_are_distinct_and_the_poorest_point_stays(sides):
    (scored, _), (shifts, _) = noise_by_document(sides, "distinct_3")
    assert not scored.any() and shifts[0] > 0 == shifts[1]


def test_mauves_error_is_near_that_of_weighing_the_documents_anew(sides):
    ((_, noise),) = noise_by_document(sides[:1], "mauve")
    assert 0.8 < np.linalg.norm(noise) / error_by_document(sides[:1], "mauve")[0] < 1.6
