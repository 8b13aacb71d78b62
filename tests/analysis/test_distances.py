"""Which distance from the truth is judged."""

from support.cells import joined, made_up

from care_eval.analysis.contrasts import contrasts_table
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.views import setting_views
from care_eval.protocols.prefix.tables import deterministic_table

TRUTH = {"ppl_true": 26.0, "bigram_tv_floor": 0.468, "bigram_sq_human": 0.0, "scorer_version": 2}
CELLS = joined(
    made_up("none", 8, 8, bigram_tv=[0.465, 0.466, 0.467], bigram_sq=[0.001, -0.001, 0.0], **TRUTH),
    made_up("random", 8, 8, bigram_tv=[0.452, 0.451, 0.453], bigram_sq=[0.05, 0.06, 0.055], **TRUTH),
).assign(nfe_min=8, nfe_max=8, saturated=False)


def distance_rows(cells, metrics=None):
    return contrasts_table(cells, BY_SEED, metrics).query("metric.str.startswith('bigram')").to_dict("records")


def test_without_the_divergence_the_unbiased_distance_gets_the_verdict_and_both_get_means():
    (row,) = distance_rows(CELLS)
    assert (row["metric"], row["verdict"], row["human"]) == ("bigram_sq", "loss", 0)
    assert deterministic_table(CELLS, BY_SEED).iloc[-1][["bigram_sq", "bigram_tv"]].round(3).tolist() == [0, 0.468]
    assert [(view.distance, view.flags) for view in setting_views(CELLS, BY_SEED)] == [("bigram_sq", [])]


def test_the_divergence_takes_the_verdict_wherever_a_table_has_it():
    cells = CELLS.assign(bigram_kl=[0.4, 0.41, 0.43, 0.1, 0.12, 0.11], bigram_kl_human=0.0)
    (row,) = distance_rows(cells)
    assert (row["metric"], row["verdict"], row["human"]) == ("bigram_kl", "win", 0)
    assert [view.distance for view in setting_views(cells, BY_SEED)] == ["bigram_kl"]
    assert [row["metric"] for row in distance_rows(cells.assign(bigram_kl=None))] == ["bigram_sq"]


def test_the_total_variation_is_judged_only_on_request_or_in_an_old_table_and_with_its_caveat():
    old = CELLS.drop(columns=["bigram_sq", "bigram_sq_human", "scorer_version"])
    for (row,) in (distance_rows(old), distance_rows(CELLS, ["bigram_tv"])):
        assert (row["metric"], "biased" in row["notes"]) == ("bigram_tv", True)
    (view,) = setting_views(old, BY_SEED)
    assert view.distance == "bigram_tv" and "gave no bigram_sq" in view.flags[0]
