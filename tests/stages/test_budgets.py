import json
from contextlib import contextmanager

import pytest
from filelock import FileLock
from support.plugins import save_strategies
from support.studies import Study, modification_times

from care_eval.analysis.budgets import by_budget
from care_eval.errors import UserError
from care_eval.stages import generate


def spent(study):
    rows = by_budget(study.cells())
    return {(row.strategy, row.budget): (row.steps, row.nfe, row.status) for row in rows.itertuples()}


def test_jobs_find_and_record_the_steps_and_share_cells_with_the_grid(tmp_path):
    strategies = ["none", "random", "high_entropy", "twin:random", "twin:agreement", "best_of:2", "none:cfg=1"]
    study = Study(tmp_path, strategies=strategies, steps=[12], nfe=[12, 20]).score()
    assert spent(study) == {
        ("none", 12): (12, 12, "matched"),
        ("none", 20): (12, 12, "saturated"),
        ("random", 12): (11, 12, "matched"),
        ("random", 20): (19, 20, "matched"),
        ("high_entropy", 12): (6, 12, "matched"),
        ("high_entropy", 20): (11, 20, "matched"),
        ("twin:random", 12): (11, 10, "saturated"),
        ("twin:random", 20): (19, 10, "saturated"),
        ("twin:agreement", 12): (6, 7, "saturated"),
        ("twin:agreement", 20): (11, 10, "saturated"),
        ("best_of:2", 12): (6, 12, "matched"),
        ("best_of:2", 20): (10, 20, "matched"),
        ("none:cfg=1", 12): (6, 12, "matched"),
        ("none:cfg=1", 20): (10, 20, "matched"),
    }
    assert (study.cells()["strategy"] == "none").sum() == 1
    assert study.cells()["by_steps"].tolist() == (study.cells()["steps"] == 12).tolist()
    (record,) = (study.store.root / "budgets").rglob("high_entropy/nfe20*")
    assert json.loads(record.read_text())["steps"] == 11

    before = modification_times(study.store.root / "samples")
    again = Study(tmp_path, strategies=["high_entropy"], steps=[6, 11]).generate()
    assert (again.total("cells_computed"), modification_times(study.store.root / "samples")) == (0, before)


def test_plug_ins_and_adaptive_strategies_are_counted_on_the_model(tmp_path):
    top = {"plugins": [str(save_strategies(tmp_path))], "shard_by": ["model", "task", "seed", "steps"]}
    strategies = ["unsure", "unsure:extra_pass=false", "threshold:tau=0.1"]
    study = Study(tmp_path, top, strategies=strategies, steps=None, nfe=[4, 20, 24], samples=16).score()
    found = spent(study)
    assert [found[name, 20] for name in strategies[:2]] == [(11, 20, "matched"), (19, 20, "matched")]
    steps, nfe, status = found["threshold:tau=0.1", 20]
    assert (steps, status) == (12, "saturated") and 4 < nfe < 12
    assert found["threshold:tau=0.1", 24] == found["threshold:tau=0.1", 20]
    assert found["threshold:tau=0.1", 4][1:] == (pytest.approx(3.6, abs=0.4), "matched")
    assert not study.cells().duplicated(["strategy", "steps"]).any()


def test_a_study_whose_every_budget_is_below_one_step_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"to tabulate\. running_confidence cannot meet the budget 1 with markov"):
        Study(tmp_path, strategies=["running_confidence"], steps=None, nfe=[1]).score()


def test_strategies_with_one_schedule_share_one_twin_cell(tmp_path):
    study = Study(
        tmp_path, strategies=["twin:agreement", "twin:random", "twin:random:fraction=0.3"], seeds=[1, 2]
    ).score()
    assert set(study.cells()["strategy"]) == {"twin:agreement", "twin:random:fraction=0.3"}
    assert not study.cells()["saturated"].any() and not study.cells()["notes"].str.contains("remasked").any()
    other = Study(tmp_path, strategies=["twin:low_confidence"], seeds=[1]).score()
    assert (other.total("cells_computed"), other.cells()["strategy"].tolist()) == (0, ["twin:low_confidence"])


def test_a_job_that_counts_on_its_model_and_then_generates_loads_it_once(tmp_path, monkeypatch):
    load, loads = generate.load_generator, []
    monkeypatch.setattr(generate, "load_generator", lambda *given, **more: loads.append(1) or load(*given, **more))
    study = Study(tmp_path, strategies=["threshold"], steps=None, nfe=[6]).generate()
    assert (len(loads), study.total("cells_computed")) == (1, 1)


def test_a_job_gives_up_its_gpu_before_it_waits_for_a_cell(tmp_path, monkeypatch):
    grid = {"strategies": ["threshold"], "steps": None, "nfe": [6]}
    (file,) = Study(tmp_path / "first", **grid).generate().store.root.glob("samples/**/*.parquet")
    study, turns = Study(tmp_path / "second", **grid), []
    rival = FileLock(study.store.lock(file.stem.rpartition("-")[2]))
    rival.acquire()

    @contextmanager
    def turn(needed):
        turns.append("taken")
        yield
        turns.append("given up")
        rival.release()

    monkeypatch.setattr(generate, "gpu_turn", turn)
    assert study.generate().total("cells_computed") == 1
    assert turns == ["taken", "given up"] * 2
