"""The noise of many cells at once, against that of a pair."""

import numpy as np
import pytest

from benchmarks.verdicts import Sampler, Size, draw
from care_eval.metrics.by_document import error_by_document
from care_eval.metrics.many_cells import noise_by_document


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
