"""markov-block has blocks of 4, so 16 tokens take none 4 passes or more, and high_entropy twice as many."""

import json

import pandas as pd
import pytest
from support.studies import Study, care_eval, modification_times

from care_eval.analysis.anova import study_anova
from care_eval.analysis.budgets import by_budget
from care_eval.analysis.contrasts import compute_matched_table
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.trials import tuning_table
from care_eval.analysis.unspent import unmet_budgets, with_unmet_column
from care_eval.api.comparing import Matchup
from care_eval.errors import UserError
from care_eval.runner.run import stale_files
from care_eval.site.boards import measured_boards
from care_eval.stages import find_steps
from care_eval.stages.choose import choose_settings
from care_eval.stages.failures import Failures
from care_eval.stages.listings import failed_cells, has_work, list_samples
from care_eval.stages.report.draw import draw_figure
from care_eval.stages.report.summarize import summarize
from care_eval.stages.report.tabulate import derive_table
from care_eval.study.limit import UNMET, Limit

BLOCKS = {"models": ["markov-block"], "steps": None, "generate_tokens": 16}
# Four blocks take two passes each, and a third if a token is remasked, which 15% of four tokens are.
FEWEST = pytest.approx(4 * (2 + 0.6), abs=1)
SAID = "high_entropy cannot meet the budget 6"


def unmet_rows(study):
    rows = compute_matched_table(study.cells(), BY_SEED).query("status == @UNMET")
    least = rows["notes"].str.extract(r"^it takes at least ([\d.]+) passes$")[0].astype(float)
    return {(row.model, row.strategy, row.budget): least[row.Index] for row in rows.itertuples()}


def compared(study, *names, **selected):
    return Matchup(study.cells(), names, ["ppl"], selected).verdicts(BY_SEED)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    strategies = ["none", "high_entropy", "twin:high_entropy", "best_of:5"]
    return Study(
        tmp_path_factory.mktemp("unmet"), **BLOCKS, strategies=strategies, nfe=[6, 12, 16], seeds=[1, 2]
    ).score()


def test_it_is_a_status_with_the_least_cost_and_no_cell_passes_a_budget(study):
    assert {key[1:]: notes for key, notes in unmet_rows(study).items()} == {
        ("high_entropy", 6): FEWEST,
        ("twin:high_entropy", 6): FEWEST,
        **{("best_of:5", budget): 20 for budget in (6, 12, 16)},
    }
    served = by_budget(study.cells())
    assert (served["nfe"] <= served["budget"]).all() and "partial" not in served


def test_it_is_not_tried_again(study, monkeypatch):
    monkeypatch.setattr(find_steps, "affordable_steps", lambda *given: pytest.fail("searched again"))
    assert not any(has_work(study.jobs, job) for job in study.jobs.generation_and_scoring("test"))
    assert not {stale.file for stale in stale_files(study.jobs, "test")} & set(study.jobs.manifests())
    assert study.generate().total("cells_computed") == 0


def test_the_anova_takes_the_budgets_that_its_strategies_share(study):
    rows = study_anova(study.cells(), study.plan.record).query("metric == 'ppl'").set_index("effect")
    assert rows["df"].to_dict() == {"strategy": 2, "nfe": 1, "strategy × nfe": 2}
    assert rows["notes"].str.contains("budgets that all of its strategies can meet").all()


def test_compare_says_so_and_keeps_to_the_other_budgets(study, capsys):
    assert compared(study, "high_entropy", "none")["budget"].tolist() == [12, 16]
    assert f"Not compared: {SAID}" in capsys.readouterr().err
    compared(study, "high_entropy", "none", nfe=[12])
    assert "Not compared" not in capsys.readouterr().err
    for names, selected in ((["high_entropy", "none"], {"nfe": [6]}), (["none", "best_of:5"], {})):
        with pytest.raises(UserError, match=r"nothing to compare\. \S+ cannot meet the budget 6"):
            compared(study, *names, **selected)


def test_the_site_says_so_and_ranks_it_only_where_it_has_a_cell(study):
    (board,) = measured_boards({"mine": study.cells()})
    least = unmet_budgets(study.cells()).query("strategy == 'high_entropy'")["least"].min()
    assert f"{SAID}: it takes at least {round(least, 2):g} passes." in board.runs[0].warnings
    said = [(each["level"], each["strategy"]) for each in board.runs[0].unmet if each["conclusion"] == "void"]
    assert sorted(said) == sorted((f"NFE {budget:g}", strategy) for _, strategy, budget in unmet_rows(study))
    assert {entry.strategy for entry in board.entries if Limit("nfe", 6) in entry.limits} == {"none"}


def test_flops_that_cannot_be_met_are_those_of_the_fewest_steps(tmp_path, family_folder, gpt2, corpus):
    grid = {"models": [str(family_folder("sdar"))], "data": str(corpus), "strategies": ["none"], "samples": 2}
    scorers = {"evaluator": str(gpt2), "featurizer": "ngram"}
    study = Study(tmp_path, None, scorers, **grid, steps=[3], flops=[1e6]).score()
    (least,) = unmet_budgets(study.cells())["least"]
    assert least == study.cells()["flops"].item() > 1e6


@pytest.mark.parametrize(
    "grid",
    [{"models": ["markov", "markov-block"], "strategies": ["none"]}, {"steps": [8], "strategies": ["none"]}],
    ids=["a model without a cell", "only cells by steps"],
)
def test_every_product_is_made_of_what_is_left(tmp_path, grid):
    study = Study(tmp_path, **BLOCKS | grid, nfe=[2], seeds=[1, 2]).score()
    assert unmet_rows(study) == {("markov-block", "none", 2): 4}
    for name in study.plan.record.tables[1:]:
        derive_table(study.layout, study.record, name)
        assert "its strategy has no result: none at NFE 2" in study.layout.table("test", name, "md").read_text()
    draw_figure(study.layout, study.record, "pareto")
    summarize(study.layout, study.record)
    assert "none cannot meet the budget 2" in study.layout.summary("test").read_text()


def test_a_budget_that_one_seed_cannot_meet_is_taken_from_all():
    cell = {"setup": "s", "token_temp": 1.0, "unmask_temp": 0.0, "by_steps": False, "saturated_budgets": []}
    served = [([6], 1), ([6, 12], 2), ([12], 3)]
    cells = [cell | {"budgets": own, "budget_strategies": ["x"] * len(own), "seed": seed} for own, seed in served]
    unmet = [cell | {"strategy": "x", "budget": 6, "least": least} for least in (7.5, 6.5)]
    left = with_unmet_column(pd.DataFrame(cells), unmet)
    assert left[["seed", "budgets"]].to_numpy().tolist() == [[2, [12]], [3, [12]]]
    assert unmet_budgets(left)["least"].tolist() == [7.5]


def test_tuning_chooses_among_the_settings_that_can_meet_it_and_names_a_method_without_any(tmp_path):
    strategies = ["none:block=1", "none", "high_entropy:fraction=0.3", "high_entropy"]
    tuned, grid = {"tuning": {"metric": "ppl", "seeds": [5]}}, BLOCKS | {"strategies": strategies, "nfe": [6]}
    trying = Study(tmp_path, None, tuned, **grid).generate().score_samples()
    choosing = trying.plan.choosing
    choose_settings(trying.layout, choosing, trying.layout.choice("test", choosing.key))
    study = Study(tmp_path, None, tuned, **grid).score()
    trials = tuning_table(study.plan.record).set_index("strategy")
    assert trials["status"].to_dict() == dict.fromkeys(strategies, UNMET) | {"none": "matched"}
    assert study.cells()[["strategy", "trials"]].to_numpy().tolist() == [["none", 1]]
    assert unmet_rows(study) == {("markov-block", "high_entropy", 6): FEWEST}


@pytest.mark.slow
def test_a_store_that_holds_it_as_a_failure_heals_and_its_archive_verifies(tmp_path):
    earlier = Study(tmp_path, **BLOCKS, nfe=[6]).generate()
    (shard,) = earlier.plan.shards
    (record,) = tmp_path.glob("store/budgets/**/high_entropy/*.json")
    record.unlink()
    manifest = earlier.store.manifest("generate", shard.stem)
    list_samples(earlier.store, shard, manifest, 6, Failures(otherwise="high_entropy takes more than 6 passes"), {})
    assert len(failed_cells(earlier.score_samples().store, earlier.plan.record)) == 1
    samples = modification_times(tmp_path / "store/samples")

    flags = "--model markov-block --tasks sotu_prefix --strategy none high_entropy --nfe 6 --unmask_temp 0 --seeds 1"
    flags += " --samples 6 --prefix_tokens 4 --generate_tokens 16 --products compute_matched pareto --archive"
    done = care_eval("run", *flags.split(), "--outputs", tmp_path)
    assert done.returncode == 0, done.stderr
    assert SAID in done.stdout and "PARTIAL" not in done.stdout + done.stderr
    assert "failed" not in json.loads(manifest.read_text())
    assert modification_times(tmp_path / "store/samples") == samples
    caption = (tmp_path / "figures/pareto.caption.tex").read_text()
    assert "cannot meet the budget 6" in caption and "PARTIAL" not in caption
    verified = care_eval("verify", tmp_path / "archive.zip")
    assert verified.returncode == 0, verified.stdout + verified.stderr
