import numpy as np
import pandas as pd
import pytest
from support.cells import joined, made_up
from support.paths import real_data

from care_eval.analysis.cells import profiles
from care_eval.analysis.contrasts import compute_matched_table
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.rankings import reversals_table
from care_eval.analysis.traces import Traces
from care_eval.analysis.views import setting_views
from care_eval.planning.products import find_product
from care_eval.planning.registry import builtin_models
from care_eval.protocols.prefix.checklist import checklist_table
from care_eval.protocols.prefix.reproduction import reported_numbers, reproduction_table
from care_eval.protocols.prefix.tables import (
    acceptance_table,
    leaderboard_table,
    remask_fraction_table,
    seeds_table,
    stochasticity_table,
    twin_control_table,
)
from care_eval.report.printed import printed_table
from care_eval.report.style import strategy_style
from care_eval.report.tables import as_csv, as_markdown, readable_table
from care_eval.study.strategies import STRATEGIES, parse_strategy


def test_a_budget_is_matched_only_if_it_was_spent():
    table = compute_matched_table(
        joined(
            made_up("none", 128, 128, [128, 130], [130], mauve=[0.9, 0.8, 0.7]),
            made_up("random", 127, 128, [128], mauve=[0.6, 0.51, 0.39]),
            made_up("threshold", 128, 40, [128], [128]),
            made_up("t2m", [90, 91, 92], 140, [128]),
        ),
        BY_SEED,
    ).set_index(["budget", "strategy"])
    statuses = {"none": "matched", "random": "matched", "t2m": "missed", "threshold": "saturated"}
    assert table.loc[128, "status"].to_dict() == statuses
    assert tuple(table.loc[(130, "none"), ["status", "nfe"]]) == ("saturated", 128)
    assert tuple(table.loc[(128, "random"), ["gap", "verdict"]]) == (pytest.approx(0.3), "loss")
    assert np.isnan(table.loc[(128, "t2m"), "gap"])


def test_reversals_between_equal_steps_and_equal_nfe_and_between_metrics():
    cells = joined(
        made_up("none", 128, 128, [128], mauve=[0.5, 0.6, 0.7]),
        made_up("agreement", 128, 219, mauve=[0.7, 0.801, 0.899], ppl=[25, 19, 22]),
        made_up("agreement", 74, 127, [128], mauve=[0.4, 0.501, 0.599]),
    )
    assert reversals_table(cells, BY_SEED)[["between", "a", "a_leads", "b_leads", "supported"]].values.tolist() == [
        ["steps and NFE", "none", "mauve at NFE 128 by 0.1*", "mauve at 128 steps by 0.2*", True],
        ["metrics at 128 steps", "none", "ppl by 2", "mauve by 0.2*", False],
    ]
    agreeing = reversals_table(cells[cells["steps"] == 128].assign(ppl=20.0), BY_SEED)
    assert "no rows" in as_markdown(readable_table("reversals", agreeing))


def test_the_twins_share():
    noise = np.array([0, 0.01, -0.01])
    sides = {"none": 0.9, "twin:agreement": 0.7 + noise, "random": 0.6 + 2 * noise, "agreement": 0.9 + 9 * noise}
    table = twin_control_table(joined(*(made_up(name, 8, 8, mauve=value) for name, value in sides.items())), BY_SEED)
    rows = table[table["metric"] == "mauve"].set_index("strategy")
    assert rows.loc["random", ["schedule", "remasking", "schedule_share"]].tolist() == pytest.approx(
        [-0.2, -0.1, 2 / 3]
    )
    assert np.isnan(rows.loc["agreement", "schedule_share"]), "a share of no effect means nothing"


def sweep(**changes):
    return joined(
        *(made_up(s, 8, 8, unmask_temp=t, **changes) for s in ("none", "random") for t in (0, 0.1, 0.25, 0.5))
    )


@pytest.mark.parametrize(
    ("cells", "failing"),
    [
        (sweep(), {}),
        (sweep(mauve=[0.5, 0.5, np.nan]), {2: "partly"}),
        (sweep().query("unmask_temp != 0.1"), {3: "not met"}),
        (sweep().query("strategy == 'none' or unmask_temp == 0"), {3: "partly"}),
        (sweep(n_accepted=0), {4: "not met"}),
        (sweep().query("strategy != 'none'"), {5: "not met"}),
        (sweep(seeds=[1, 2]), {6: "not met"}),
        (sweep(evaluator="llada-8b-base"), {7: "not met"}),
        (sweep().assign(nfe=np.nan), {1: "not met"}),
    ],
)
def test_each_point_of_the_checklist_can_fail(cells, failing):
    assert checklist_table(cells).set_index("point")["status"].to_dict() == dict.fromkeys(range(1, 8), "met") | failing


def test_reported_numbers_name_known_things():
    reported = reported_numbers()
    assert set(reported["model"]) <= set(builtin_models())
    assert all(parse_strategy(name).canonical().text == name for name in reported["strategy"])
    assert reported["inconsistency"].nunique() == 8


def test_reported_numbers_agree_with_the_published_seeds():
    reported = reported_numbers()
    seeds = pd.read_csv(real_data("care/three_seed_mauve.csv")).groupby(["strategy", "steps", "unmask_temp"])["mauve"]
    sweep = reported.query("source == 'sweep' and metric == 'mauve'").set_index(["strategy", "steps", "unmask_temp"])
    assert sweep.loc[seeds.mean().index, "value"].tolist() == pytest.approx(seeds.mean().tolist(), abs=0.0011)


def test_reproduction_never_fills_a_result_and_takes_a_difference_only_where_it_means_something():
    cells = joined(made_up("none", 128, 128, [256], [256], mauve=0.6), made_up("none", 128, 128, model="other"))
    table = reproduction_table(cells, BY_SEED).query("metric == 'mauve' and strategy == 'none' and unmask_temp == 0")
    own, other = (rows.set_index("source") for _, rows in table.dropna(subset="ours").groupby("model"))
    assert own["ours"].to_dict() == {"sweep": 0.6, "seven strategies": 0.6, "matched NFE": 0.6}
    assert own["difference"].dropna().to_dict() == {"sweep": pytest.approx(0.6 - 0.632)}
    assert other["difference"].isna().all()
    assert (
        reproduction_table(cells.assign(featurizer="ngram"), BY_SEED)
        .query("metric == 'mauve'")["difference"]
        .isna()
        .all()
    )
    assert "not comparable: another model" in other.loc["sweep", "notes"]
    assert table.query("steps == 64")[["ours", "reported"]].isna().values.tolist() == [[True, False]] * 2


def test_the_leaderboard_ranks_only_what_is_comparable():
    parts = [
        made_up(name, steps, steps, model=model, unmask_temp=0.25, mauve=best - (name != "none") / 10, n=n)
        for model, best, n in (("weak", 0.5, 250), ("strong", 0.9, 250), ("small", 0.99, 30))
        for name in ("none", "random", "high_entropy")
        for steps in (64, 256)
    ]
    parts += [made_up("autoregressive", 128, 128, model="gpt2-xl")]
    parts += [made_up("none", 256, 128, model="weak", task="humaneval", score=0.25)]
    table = leaderboard_table(joined(*parts), BY_SEED)
    assert table.groupby("n")["model"].agg(list).to_dict() == {
        250: ["strong", "weak", "gpt2-xl", "human"],
        30: ["small", "human"],
    }
    assert table.loc[1, ["strategy", "steps", "gap", "pass_at_1"]].tolist() == [
        "high_entropy",
        256,
        pytest.approx(0.1),
        0.25,
    ]
    assert len(readable_table("leaderboard", table)) == 2


def test_seeds_fractions_and_acceptance():
    cells = joined(
        made_up("random:fraction=0.3", 8, 9, mauve=[0.5, 0.6, 0.7], acceptance=[1, 0.9, 0.8]),
        made_up("random", 8, 9, mauve=[0.5, 0.51, 0.52]),
        made_up("random:fraction=0.05", 8, 9),
        made_up("agreement", 8, 15),
    )
    assert remask_fraction_table(cells, BY_SEED)["fraction"].dropna().tolist() == [0.05, 0.15, 0.3]
    assert set(seeds_table(cells, BY_SEED).query("noisy")["strategy"]) == {"random:fraction=0.3"}
    (listed,) = readable_table("seeds", seeds_table(cells, BY_SEED))
    assert listed.columns[4:] == ["42", "43", "44", "mean", "se", "noisy"]
    assert listed.rows[2] == ["random:fraction=0.3", "8", "9", "0", "0.500", "0.600", "0.700", "0.600", "0.0577", "yes"]
    accepted = acceptance_table(cells).set_index("strategy").loc["random:fraction=0.3"]
    assert accepted[["acceptance", "lowest", "texts"]].tolist() == pytest.approx([0.9, 0.8, 750])


def test_the_markdown_sets_temperatures_side_by_side():
    cells = joined(
        made_up("none", 8, 8, mauve=0.25),
        made_up("threshold", 8, 5, mauve=0.375),
        made_up("none", 8, 8, mauve=0.75, unmask_temp=0.25),
        made_up("threshold", 8, 7, mauve=0.625, unmask_temp=0.25),
        made_up("none", 8, 8, mauve=0.875, unmask_temp=0.5),
    )
    mauve, ppl = readable_table("stochasticity", stochasticity_table(cells, BY_SEED))
    assert (mauve.title.partition(";")[0], ppl.title.partition(";")[0]) == (
        "mauve by unmask_temp",
        "ppl by unmask_temp",
    )
    assert mauve.columns == ["strategy", "steps", "nfe", "0", "0.25", "0.5"]
    assert [[text.removesuffix(" ± 0.000") for text in row] for row in mauve.rows] == [
        ["none", "8", "8", "0.250", "0.750", "0.875"],
        ["threshold", "8", "5 to 7", "0.375", "0.625", "-"],
        ["human", "-", "-", "0.500", "0.500", "0.500"],
    ]
    (accepted,) = readable_table("acceptance", acceptance_table(cells))
    assert accepted.rows == [["none", "1.000", "1.000", "1.000"], ["threshold", "1.000", "1.000", "-"]]
    (tuned,) = readable_table("acceptance", acceptance_table(cells.assign(tuned_axis="token_temp")))
    assert tuned.columns == ["strategy", "unmask_temp", "token_temp", "acceptance"]


def test_states_and_replacement_rates():
    traces = Traces("3 steps", 0, 42, {"x": [["##..", ".##.", "####"], ["####"]]})
    assert traces.states("x").tolist() == [[2, 2, 0, 0], [3, 1, 2, 0], [2, 1, 1, 2]]
    assert traces.replacement_rates()[["rate", "visible"]].values.tolist() == [[0, 3], [0.25, 3], [0, 4]]


def test_profiles_rise_with_merit():
    means = pd.DataFrame({"mauve": [0.2, 0.4, 1], "ppl": [1, 2, 4], "self_bleu": [0, 1, 1], "distinct_3": 1, "nfe": 8})
    assert profiles(means).iloc[1].tolist() == pytest.approx([0.25, 1 / 3, 0, 1, 1])


def test_a_name_stays_text():
    name = r"=1+\input{x}|<b>_"
    table = leaderboard_table(cells := sweep(model=name), BY_SEED)
    sections, printed = (
        readable_table("leaderboard", table),
        printed_table(find_product("table", "leaderboard"), table, cells),
    )
    assert r"=1+\textbackslash{}input\{x\}\textbar{}\textless{}b" in printed.latex.replace(r"\allowbreak{}", "")
    assert r"\|\<b\>" in as_markdown(sections)
    assert as_csv(pd.DataFrame({"model": [name], "gap": [-1]})) == f"model,gap\n'{name},-1\n"


@pytest.mark.parametrize(("strategy", "baseline"), [("random:block=4", "none:block=4"), ("remdm_cap", "ancestral")])
def test_the_twin_is_set_against_its_own_order_and_blocks(strategy, baseline):
    cells = joined(*(made_up(name, 8, 8) for name in ("none", baseline, strategy, f"twin:{strategy}")))
    assert set(twin_control_table(cells, BY_SEED)["baseline"]) == {baseline}


def test_no_two_built_in_strategies_look_alike():
    own = [name for name in STRATEGIES if not name.startswith("pb_") and name != "best_of"]
    assert len({tuple(strategy_style(name).values()) for name in own}) == len(own)


def test_figures_name_a_budget_that_was_not_spent():
    cells = joined(
        made_up("none", 128, 128, [256], [256], by_steps=False), made_up("rcr", 256, 255, [256], by_steps=False)
    )
    (view,) = setting_views(cells.assign(nfe_min=0, nfe_max=0, saturated=False), BY_SEED)
    assert (set(view.levels["level"]), view.shortfalls) == (
        {"NFE 256"},
        ["none spends 128 of a budget of 256 passes, and cannot use the rest."],
    )


def test_a_budget_that_affords_other_steps_at_each_temperature_stays_in_the_sweep():
    swept = [made_up("none", 64, 64, unmask_temp=t) for t in (0, 0.25)]
    swept += [made_up("t2m", steps, 64, [64], unmask_temp=t, by_steps=False) for t, steps in ((0, 50), (0.25, 40))]
    assert stochasticity_table(joined(*swept), BY_SEED).query("strategy == 't2m'")["steps"].tolist() == [50, 40]


def test_the_checklist_counts_each_twin_of_a_budget():
    shared = made_up("twin:random", 64, 20, [64], by_steps=False).assign(budget_strategies=[["twin:agreement"]] * 3)
    swept = [made_up("twin:random", 63, 20, [64], by_steps=False, unmask_temp=t) for t in (0, 0.1, 0.25, 0.5)]
    assert checklist_table(joined(shared, *swept)).iloc[2]["status"] == "partly"


def test_the_leaderboard_takes_a_baseline_with_shared_settings_where_it_has_no_plain_one():
    blocks = made_up("none:block=8", 256, 16, mauve=0.75), made_up("random:block=8", 256, 30, mauve=0.5)
    row = leaderboard_table(joined(*blocks), BY_SEED).iloc[0]
    assert row[["strategy", "none_nfe", "nfe", "gap"]].tolist() == ["random:block=8", 16, 30, 0.25]
    both = joined(*blocks, made_up("none", 8, 8), made_up("random", 8, 15))
    assert leaderboard_table(both, BY_SEED)["strategy"][0] == "random"
