"""The gap, the ratio of costs and the crossings of two curves, against closed forms and a plain bootstrap."""

import math

import numpy as np
import pytest
from scipy import stats

from benchmarks.curves import EQUAL, UNEQUAL, Method, of_items, true_values
from care_eval.analysis.curve_readings import Points, contributions, read_curves


def points(costs, scores, se=0.0, units=slice(0, 8)):
    """Each point has noise of its own, among these units."""
    noise = np.zeros((len(costs), 16))
    noise[:, units][:, : len(costs)] = se * np.eye(len(costs))
    return Points(np.array(costs, float), np.array(scores, float), np.zeros_like(noise), noise)


def read(a, b, higher=True):
    return read_curves([(a, b)], 99, higher)


def other(costs, scores, se=0.0):
    return points(costs, scores, se, slice(8, 16))


def test_straight_curves_have_the_gap_and_the_ratio_of_their_equations_and_nothing_is_extrapolated():
    """The scores are 0.1 log2(cost) + 0.2, and 0.1 log2(cost)."""
    found = read(points([2, 8, 32], [0.3, 0.5, 0.7]), points([4, 256], [0.2, 0.8]))
    assert (found.start, found.end, found.gap, found.ratio[0]) == pytest.approx((4, 32, 0.2, 0.25))
    assert (found.a_mean, found.b_mean) == pytest.approx((0.55, 0.35))


def test_a_dip_lowers_the_gap_but_does_no_harm_to_the_ratio():
    flat, dipped = (points([2, 4, 8, 16], [0.2, 0.6, middle, 0.8]) for middle in (0.6, 0.3))
    found = read(dipped, flat)
    assert (found.gap, found.ratio[0]) == pytest.approx((-0.1, 1))


def test_where_less_is_better_the_ratio_is_of_reaching_as_little_and_without_a_direction_there_is_none():
    a, b = points([2, 8], [40, 20]), points([6, 24], [40, 20])
    assert read(a, b, higher=False).ratio[0] == pytest.approx(1 / 3)
    assert math.isnan(read(a, b, higher=None).ratio[0])


def test_curves_without_a_shared_cost_have_only_a_ratio_and_without_a_shared_score_only_a_gap():
    cheap = read(points([2, 4], [0.2, 0.6], 0.01), other([8, 16], [0.2, 0.6], 0.01))
    assert math.isnan(cheap.gap) and cheap.ratio[1] < cheap.ratio[0] == pytest.approx(0.25)
    above = read(points([2, 4], [0.7, 0.8], 0.01), other([2, 4], [0.2, 0.6], 0.01))
    assert above.ci_low > 0 and np.isnan(above.ratio).all()


def test_a_curve_that_may_start_above_its_rivals_best_saves_at_least_so_much():
    _, low, high = read(points([2, 4], [0.595, 0.8], 0.01), other([2, 16], [0.2, 0.6], 0.01)).ratio
    assert math.isnan(low) and 1 / 8 < high < 1 / 6


def answers(seed=0, items=300):
    rng = np.random.default_rng(seed)
    ease = rng.normal(size=items)
    right = (ease + rng.normal(size=(6, items)) > np.array([[1, 0, -1, 1.3, 0.3, -0.9]]).T).astype(float)
    return right, np.array([[8, 16, 32, 8, 16, 32]]).T * np.exp(0.5 * (rng.normal(size=(6, items)) - ease))


def of_answers(right, passes):
    fields = passes.mean(axis=1), right.mean(axis=1), contributions(passes), contributions(right)
    return [Points(*(field[part] for field in fields)) for part in (slice(3), slice(3, 6))]


def test_at_the_same_exact_costs_it_is_the_paired_t_test_of_each_items_area():
    right, passes = answers()
    found = read_curves([of_answers(right, np.array([[8.0, 16, 32] * 2]).T + 0 * passes)], 299, True)
    expected = stats.ttest_rel(*(np.array([0.25, 0.5, 0.25]) @ side for side in (right[:3], right[3:])))
    assert (found.p, found.ci_low, found.ci_high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


def test_the_intervals_are_those_of_drawing_items_with_replacement_and_b_against_a_mirrors_them():
    right, passes = answers()
    a, b = of_answers(right, passes)
    found, mirrored, drawn = read_curves([(a, b)], 299, True), read_curves([(b, a)], 299, True), []
    for picks in np.random.default_rng(1).integers(300, size=(400, 300)):
        costs, scores = passes[:, picks].mean(axis=1), right[:, picks].mean(axis=1)
        drawn.append(true_values(*(Method(costs[s], lambda _, y=scores[s]: y) for s in (slice(3), slice(3, 6)))))
    gaps, ratios = np.array(drawn).T
    assert found.se == pytest.approx(gaps.std(), rel=0.1)
    assert found.ratio[1:] == pytest.approx(np.quantile(ratios, [0.025, 0.975]), rel=0.04)
    assert (mirrored.ci_high, 1 / mirrored.ratio[2]) == pytest.approx((-found.ci_low, found.ratio[1]))


def test_a_line_that_cuts_the_corner_of_the_same_curve_is_not_told_from_it():
    dense, sparse = points([2, 4, 8], [0.2, 0.7, 0.8], 0.001), other([2, 8], [0.2, 0.8], 0.001)
    found = read(dense, sparse)
    assert found.gap == pytest.approx(0.1) and found.ci_low < 0 and found.ratio[2] > 1


@pytest.mark.parametrize(("se", "crossings"), [(0.01, [4]), (0.1, [])])
def test_curves_cross_where_their_lines_meet_unless_that_may_be_noise(se, crossings):
    found = read(points([2, 16], [0.5, 0.5], se), other([2, 16], [0.4, 0.7], se))
    assert [each.cost for each in found.crossings] == pytest.approx(crossings)


def test_scores_that_never_vary_get_no_test():
    found = read(points([2, 4], [0, 0]), points([3, 6], [0, 0]))
    assert found.gap == 0 and np.isnan([found.p, *found.ratio[1:]]).all()


def test_in_a_short_simulation_equal_curves_are_seldom_told_apart_and_intervals_cover():
    """benchmarks/curves.py has the long one. Of 40 studies at 5%, more than five would come once in 70 times."""
    equal = of_items(*EQUAL["equal, 9 points against 3"], 164, 20) + of_items(Method(), Method(), 300, 20)
    assert (20 * equal[["gap told", "ratio told", "cross"]] <= 5).all()
    halved = of_items(*UNEQUAL["A takes half the passes"], 600, 20)
    assert halved["gap told"] == 1 and (halved[["gap covered", "ratio covered"]] >= 0.85).all()
