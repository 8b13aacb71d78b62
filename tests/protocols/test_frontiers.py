"""Published points: Pynadath, Shi and Zhang's companion post to arXiv 2604.02718, at 32 steps."""

import math

import numpy as np
import pandas as pd
import pytest
from support.cells import made_up

from care_eval.metrics.readings import Likelihoods
from care_eval.protocols.frontiers.figure import page as frontier_page
from care_eval.protocols.frontiers.points import frontier_columns
from care_eval.protocols.frontiers.tables import Curve, frontier_dominance_table, frontier_table, gaps

ENTROPY = {
    "MDLM": [5.7346, 5.6467, 5.5593, 5.4571, 5.3788, 5.2670, 5.1570, 5.0259, 4.8906],
    "Duo": [5.5588, 5.4845, 5.4046, 5.3490, 5.2523, 5.1536, 4.9907, 4.8089, 4.5181],
    "CANDI": [5.8481, 5.7479, 5.6475, 5.5511, 5.4561, 5.3669, 5.2642, 5.1573, 5.0533],
}
PPL = {
    "MDLM": [193.377, 147.290, 114.460, 86.690, 69.847, 54.850, 43.253, 35.104, 28.792],
    "Duo": [95.439, 75.330, 60.711, 53.337, 46.036, 40.999, 35.866, 31.222, 26.303],
    "CANDI": [241.899, 177.855, 134.748, 101.851, 80.178, 64.893, 51.228, 40.782, 34.220],
}


def curve(entropy, ppl):
    return Curve.through(np.array(entropy, float), np.array(ppl, float))


def test_the_published_points_give_the_matched_values_and_verdicts(command, tmp_path):
    points = [(model, 32, 1 - n / 40, ENTROPY[model][n], PPL[model][n]) for model in PPL for n in range(9)]
    pd.DataFrame(points, columns=["Model", "NFE", "temperature", "entropy", "ppl"]).to_csv(tmp_path / "points.csv")

    def table(name, *flags):
        status, _, errors = command("frontier", "--imports", tmp_path / "points.csv", "--outputs", tmp_path, *flags)
        assert status == 0, errors
        return pd.read_parquet(tmp_path / f"frontier/tables/frontier_{name}.parquet")

    matched = table("matched", "--entropy", 5.471, 5.6, "--ppl", 60).set_index(["target", "model"])["value"]
    assert matched[5.471].tolist() == pytest.approx([90.4669, 72.8600, 83.5772], abs=5e-5)
    assert matched[60].tolist() == pytest.approx([5.3054, 5.3992, 5.3301], abs=5e-5)
    assert matched[5.6].isna().tolist() == [False, True, False]
    # MDLM against Duo, MDLM against CANDI, and Duo against CANDI.
    narrow = table("dominance", "--band", 5.37, 5.55)
    assert narrow["verdict"].tolist() == ["b dominates", "b dominates", "a dominates"]
    assert not narrow["supported"].any(), "published points have no samples to resample"
    assert table("dominance", "--band", 5.06, 5.55)["verdict"][2] == "neither"
    assert (tmp_path / "frontier/figures/frontier.pdf").exists()


def test_ties_no_overlap_several_crossings_and_a_dip_between_the_ends():
    line = curve([1, 3], [10, 30])
    assert [gaps(line, other).verdict for other in (line, curve([4, 5], [1, 2]), curve([2], [1]))] == [
        "tie",
        "no overlap",
        "no overlap",
    ]
    assert gaps(line, curve([1, 2, 3], [11, 19, 31])).verdict == "neither"
    assert curve([1, 2, 3], [10, 30, 10]).entropies_at(20) == [1.5, 2.5]
    assert curve([1, 1], [10, 20]).ppl_at(1) == 10


def test_entropy_is_per_sample_and_perplexity_by_token():
    point = frontier_columns([[1, 1, 2, 3], [4, 4, 4, 4]], Likelihoods(np.array([2.0, 18]), np.array([2, 6])))
    assert (point["canvas_entropy"], point["gen_ppl"]) == pytest.approx((1.039721 / 2, math.exp(2.5)))


def sweep(strategy, advantage, rng, **setting):
    parts = []
    for temperature in (0.8, 1, 1.2):
        samples = {"sample_entropy": rng.normal(4 * temperature, 0.3, 60), "sample_tokens": np.full(60, 10)}
        samples["sample_nll"] = rng.normal(30 * temperature - advantage, 3, 60)
        columns = {name: [values] for name, values in samples.items()} | {"vocabulary": "a"} | setting
        human = {"human_entropy": 4, "human_entropy_q1": 3.8, "human_entropy_q3": 4.2, "human_gen_ppl": 20}
        parts.append(made_up(strategy, 8, 8, seeds=[1], token_temp=temperature, canvas_entropy=0.0, **columns, **human))
    return pd.concat(parts)


def test_dominance_is_seldom_supported_between_equals_and_is_for_a_real_lead():
    rng = np.random.default_rng(0)

    def judged(advantage, **setting):
        cells = pd.concat([sweep("none", 0, rng), sweep("random", advantage, rng, **setting)], ignore_index=True)
        return frontier_dominance_table(cells)

    assert sum(judged(0)["supported"].item() for _ in range(25)) <= 2
    assert judged(5)[["verdict", "supported", "start", "end"]].values.tolist() == [
        ["b dominates", True, pytest.approx(3.8), pytest.approx(4.2)]
    ]
    assert judged(5, vocabulary="b").empty and judged(5, generate_tokens=64).empty


def test_a_points_interval_is_that_of_its_mean():
    point = frontier_table(sweep("none", 0, np.random.default_rng(1)).reset_index()).iloc[0]
    assert point["entropy_high"] - point["entropy_low"] == pytest.approx(2 * 1.96 * 0.3 / math.sqrt(60), rel=0.25)


def test_cells_that_share_their_samples_share_their_resamples():
    cells = pd.concat([sweep(name, lead, np.random.default_rng(0)) for name, lead in (("none", 0), ("random", 0.1))])
    assert frontier_dominance_table(cells.reset_index())[["verdict", "support"]].values.tolist() == [["b dominates", 1]]


def test_the_legend_names_a_frontier_whatever_its_model_is_called():
    cells = sweep("none", 0, np.random.default_rng(0), model="MDLM, 8 steps distilled", unmask_temp=0.5)
    (page,) = frontier_page(cells.reset_index())
    assert page.legends[0].texts[0].get_text() == "MDLM, 8 steps distilled, No remasking, unmask temp. 0.5"
