"""Budgets that are met by a dial, on markov."""

import json
import shutil

import pytest
import yaml
from support.plugins import save_strategies
from support.studies import Study, config_of

from care_eval.analysis.budgets import by_budget, with_mean_steps
from care_eval.analysis.contrasts import compute_matched_table
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.trials import tuning_table
from care_eval.analysis.unspent import unmet_budgets
from care_eval.errors import UserError
from care_eval.runner.last_study import begin_study, end_study, last_study
from care_eval.site.boards import measured_boards
from care_eval.stages import generate
from care_eval.stages.choose import choose_settings
from care_eval.stages.listings import scored_shards
from care_eval.store.files import DamagedFile
from care_eval.store.samples import matching_files
from care_eval.study.limit import UNMET

COPY = """
from care_eval import UnmaskingOrder

class Copy(UnmaskingOrder):
    name = "copy"
    tau = 0.9
    dial = ("tau", 0.0, 1.0)

    def select_batch(self, read, history, step):
        return self.masked & (self.confidence >= self.tau)
"""
GRID = {"steps": None, "generate_tokens": 16, "samples": 20}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dials")
    strategies = ["none", "threshold", "threshold:tau=0.9", "copy", "copy:tau=0.9"]
    plugins = {"plugins": [str(save_strategies(folder, COPY))]}
    return Study(folder / "out", plugins, **GRID | {"steps": [4]}, strategies=strategies, nfe=[4, 8]).score()


def test_an_open_dial_is_searched_with_a_step_for_each_token_and_a_set_one_caps_the_steps(study):
    rows = compute_matched_table(study.cells(), BY_SEED).dropna(subset="budget").set_index(["strategy", "budget"])
    for budget in (4, 8):
        searched, capped = rows.loc["threshold", budget], rows.loc["threshold:tau=0.9", budget]
        assert (searched["steps"], searched["status"], capped["steps"]) == (16, "matched", budget)
        assert searched["nfe"] == pytest.approx(budget, rel=0.05)
        assert "fewer steps than tokens" in capped["notes"] and "fewer steps" not in searched["notes"]
        assert "fewer steps than tokens" in rows.loc[("copy:tau=0.9", budget), "notes"]
        # The setting that the table shows gives the same samples when it is asked for by name.
        named = Study(study.store.root.parent, **GRID | {"steps": [16]}, strategies=[f"threshold:{searched['dial']}"])
        assert named.store.samples(named.plan.cells[0]).exists()


def test_a_plug_in_copy_writes_the_built_in_texts_at_a_budget_and_at_fixed_steps(study):
    cells = study.cells()
    hashes = by_budget(cells).set_index(["strategy", "budget"])["samples_hash"]
    assert hashes["copy"].equals(hashes["threshold"]) and hashes["copy:tau=0.9"].equals(hashes["threshold:tau=0.9"])
    assert len({*hashes["threshold"], *hashes["threshold:tau=0.9"]}) == 4
    at_steps = cells[cells["by_steps"]].set_index("strategy")["samples_hash"]
    assert sorted(at_steps.index) == ["copy", "none", "threshold"] and at_steps["copy"] == at_steps["threshold"]


def test_two_budgets_of_one_dial_stay_two_rows_and_two_entries(study):
    means = with_mean_steps(study.cells())
    assert means.query("steps == 16 and strategy.str.startswith('threshold:tau=')")["budget"].tolist() == [4, 8]
    (board,) = measured_boards({"mine": study.cells()})
    assert [len(each.limits) for each in board.entries if each.strategy == "threshold" and each.steps == 16] == [1, 1]


def test_a_manifest_that_claims_another_setting_is_refused(study):
    assert scored_shards(study.store, study.plan.record)
    manifests = {path: path.read_text() for path in (study.store.root / "manifests").rglob("*.json")}
    dial = by_budget(study.cells())["dial"].dropna().iloc[0]
    try:
        for path, text in manifests.items():
            path.write_text(text.replace(f'"{dial}"', '"tau=0.77"'))
        with pytest.raises(DamagedFile, match="other cells"):
            scored_shards(study.store, study.plan.record)
    finally:
        for path, text in manifests.items():
            path.write_text(text)


def test_neither_batches_nor_other_budgets_nor_a_kill_change_what_is_found(study, tmp_path, monkeypatch):
    def alone():
        return Study(tmp_path, **GRID, strategies=["threshold"], nfe=[8])

    save, saved = generate.CellWriter.save, []

    def save_until_killed(writer, rows, runtime):
        save(writer, rows, runtime)
        saved.extend((writer.cell.key, row["prompt_id"]) for row in rows)
        if len(saved) == 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(generate.CellWriter, "save", save_until_killed)
    with pytest.raises(KeyboardInterrupt):
        alone().generate(batch_size=4)
    (own,) = alone().score().cells()["samples_hash"]
    assert own == by_budget(study.cells()).query("strategy == 'threshold' and budget == 8")["samples_hash"].item()
    assert len(saved) == len(set(saved)) > 20
    # What was tried in vain is kept, so a search that is repeated generates nothing.
    shutil.rmtree(tmp_path / "store/budgets")
    assert alone().generate().total("nfe") == 0
    assert {*matching_files(alone().store, {"seed": [42]})} > {*tmp_path.glob("store/parts/*")} != set()
    # The parts of another setting may as well be those of an unfinished cell.
    assert not matching_files(alone().store, {"strategy": ["threshold"]})


def test_a_set_dial_keeps_the_file_that_its_budget_had_before_there_were_dials(tmp_path):
    (cell,) = Study(tmp_path, **GRID, strategies=["threshold:tau=0.90"], nfe=[8]).plan.work
    assert cell.strategy.text == "threshold:tau=0.9"
    assert cell.stem == "markov/sotu_prefix/threshold/nfe8_unmask0_token1_seed42-656f7aa80c4b8a08"


def test_the_folder_of_an_earlier_release_still_means_its_capped_cells(tmp_path):
    study = yaml.safe_dump(config_of(strategies=["none", "factor", "mine:on=threshold", "wino:tau=0.5"], nfe=[8]))
    (tmp_path / "study.yaml").write_text(study)
    (grid,) = last_study(tmp_path).studies["test"].grids
    assert grid.strategies == ("none", "factor:f=1", "mine:on=threshold,on.tau=0.9", "wino:tau=0.5")


def test_the_folder_of_this_release_means_its_dials(study):
    written = config_of({"plugins": list(study.jobs.config.plugins)}, **GRID, strategies=["threshold"], nfe=[8])
    outputs, text = study.store.root.parent, yaml.safe_dump(written).replace("test:", "run:")
    begin_study(outputs, text, may_run_code=False)
    end_study(outputs)
    assert last_study(outputs).studies["run"].grids[0].strategies == ("threshold",)


def test_tuning_searches_the_dial_of_each_trial_and_of_the_winner(tmp_path):
    tuned = {"tuning": {"metric": "ppl", "seeds": [5]}}
    grid = GRID | {"samples": 4, "strategies": ["eb_sampler:block=8/16"], "nfe": [6], "token_temp": [1]}
    trying = Study(tmp_path, None, tuned, **grid).generate().score_samples()
    choose_settings(trying.layout, trying.plan.choosing, trying.layout.choice("test", trying.plan.choosing.key))
    study = Study(tmp_path, None, tuned, **grid).score()
    trials = tuning_table(study.plan.record)
    assert trials["dial"].str.startswith("gamma=").all() and not trials["settings"].str.contains("gamma").any()
    (winner,) = by_budget(study.cells()).itertuples()
    assert (winner.strategy, winner.status) == (trials.query("chosen")["strategy"].item(), "matched")
    assert winner.dial.startswith("gamma=")


def test_fewer_passes_than_blocks_are_a_status_that_needs_no_model(tmp_path, monkeypatch):
    monkeypatch.setattr(generate, "load_generator", lambda *given, **more: pytest.fail("loaded"))
    study = Study(tmp_path, **GRID, strategies=["threshold:block=4,cfg=1"], nfe=[7]).generate()
    (record,) = study.store.root.glob("budgets/**/*.json")
    assert json.loads(record.read_text())["least"] == 8
    assert "cannot meet the budget 7 with markov: its blocks take at least 8 passes." in study.plan.remarks[0]


def test_budgets_beyond_either_end_of_the_dial_are_statuses(tmp_path):
    study = Study(tmp_path, **GRID | {"samples": 4}, strategies=["klass"], nfe=[2, 40]).score()
    assert unmet_budgets(study.cells())[["budget", "status"]].to_numpy().tolist() == [[2, UNMET]]
    assert by_budget(study.cells())[["nfe", "status"]].to_numpy().tolist() == [[16, "saturated"]]


def test_a_twin_gets_the_setting_of_what_it_controls_for(tmp_path):
    study = Study(
        tmp_path, **GRID | {"samples": 4}, strategies=["wino:verify=0.1", "twin:wino:verify=0.1"], nfe=[14]
    ).score()
    rows = by_budget(study.cells())
    assert rows["strategy"].tolist() == ["wino:verify=0.1", "twin:wino:verify=0.1"] and rows["dial"].nunique() == 1
    assert [remasks > 0 for remasks in rows["remasks"]] == [True, False]


def test_a_range_that_its_setting_does_not_allow_is_refused_in_the_plan(tmp_path):
    source = COPY.replace("UnmaskingOrder", "RemaskingStrategy").replace('("tau", 0.0, 1.0)', '("fraction", 0, 2)')
    with pytest.raises(UserError, match="fraction must be"):
        Study(tmp_path, {"plugins": [str(save_strategies(tmp_path, source))]}, **GRID, strategies=["copy"], nfe=[8])
