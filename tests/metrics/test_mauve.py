import numpy as np
import pytest
from mauve import compute_mauve
from support.studies import Study

from care_eval.metrics.mauve_score import KMEANS_SEEDS, mauve_score


def gaussians(count, shift=0.0, seed=0):
    return np.random.default_rng(seed).normal(shift, 1, (count, 16)).astype(np.float32)


def test_the_score_is_the_packages_mean_over_seeds_and_repeats(capfd):
    generated, human = gaussians(200, 0.4), gaussians(200, seed=1)
    score = mauve_score(generated, human, 20)
    assert capfd.readouterr() == ("", "")
    plain = [compute_mauve(p_features=human, q_features=generated, num_buckets=20, seed=s).mauve for s in KMEANS_SEEDS]
    assert len(set(plain)) == 5
    assert (score.value, score.spread) == pytest.approx((np.mean(plain), np.std(plain, ddof=1)))
    assert mauve_score(generated, human, 20) == score


@pytest.mark.parametrize("count", [20, 32, 100])
def test_a_set_against_itself_scores_one(count):
    for seed in range(4):
        features = gaussians(count, seed=seed)
        assert mauve_score(features, features, max(2, count // 10)).value == pytest.approx(1, abs=1e-9)


def test_identical_texts_against_themselves_score_one():
    assert mauve_score(np.ones((30, 8)), np.ones((30, 8)), 3).value == pytest.approx(1)


def test_disjoint_sets_score_the_closed_form():
    # The curve is ((1 - w)^5, w^5), whose area is 5 B(6, 5) = 1/252.
    assert mauve_score(gaussians(50, 9), gaussians(50, -9), 5).value == pytest.approx(1 / 252, abs=2e-4)


@pytest.mark.parametrize(("ours", "theirs"), [(5, 5), (200, 1), (19, 250), (0, 0)])
def test_too_few_texts_give_a_reason_and_no_score(ours, theirs):
    score = mauve_score(gaussians(ours), gaussians(theirs), 2)
    assert score.value is None
    assert f"{ours} against {theirs}" in score.reason


@pytest.mark.parametrize(("count", "width"), [(24, 1024), (250, 1024), (250, 48)])
def test_each_seed_is_the_packages_for_sparse_counts_and_either_way_of_projecting(count, width):
    draw = np.random.default_rng(count + width)
    human, generated = (draw.poisson(rate / np.arange(1, width + 1), (count, width)).astype("f") for rate in (9, 6))
    options = {"p_features": human, "q_features": generated[:-3], "num_buckets": count // 10}
    curves = [compute_mauve(**options, seed=seed).divergence_curve for seed in KMEANS_SEEDS]
    areas = [abs(np.trapezoid(curve[:, 1], curve[:, 0])) for curve in curves]
    score = mauve_score(generated[:-3], human, count // 10)
    assert (score.value, score.spread) == (np.mean(areas), np.std(areas, ddof=1))


@pytest.mark.parametrize("shift", [0, 0.2, 0.4])
def test_the_quick_k_means_stays_within_the_noise_of_the_seeds(shift):
    generated, human = gaussians(1100, shift), gaussians(1100, seed=1)
    quick, thorough = (mauve_score(generated, human, 110, quick) for quick in (True, False))
    assert 0 < abs(quick.value - thorough.value) < 3 * np.hypot(quick.spread, thorough.spread) / np.sqrt(5)


def test_only_large_cells_get_the_quick_k_means_under_another_key_and_with_a_note(tmp_path):
    def scoring(samples, **study):
        return Study(tmp_path, study=study, samples=samples).plan.score_shards[0].scoring

    assert [scoring(count).quick_mauve for count in (1000, 1001)] == [False, True]
    assert scoring(1001, quick_mauve=False).key == scoring(1000).key != scoring(1001).key
    for quick in (False, True):
        notes = Study(tmp_path, study={"quick_mauve": quick}, samples=20).score().cells()["notes"]
        assert notes.str.contains("quick k-means").tolist() == [quick] * 2
