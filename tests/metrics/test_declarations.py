"""A metric that is declared after a study was scored."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from support.cells import joined, made_up
from support.studies import Study, modification_times

from care_eval.analysis.comparison import comparison_table
from care_eval.analysis.contrasts import contrasts_table
from care_eval.analysis.groups import explained_metrics
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.rankings import reversals_table
from care_eval.analysis.selection import Side, find_pairs
from care_eval.runner.run import stale_files
from care_eval.site.sources import version_warnings
from care_eval.stages.listings import scored_shards
from care_eval.store.files import read_table, write_table
from care_eval.study.declarations import declared
from care_eval.study.declarations.metric import Metric
from care_eval.verify.findings import Findings
from care_eval.verify.score_checks import check_scores

LETTERS = Metric("letters", "Letters", lambda texts: np.mean([len(t) for t in texts.text]), gap=2, anova=True)


@pytest.fixture
def added(monkeypatch):
    @contextmanager
    def declaring(metric):
        with monkeypatch.context() as patch:
            patch.setattr("care_eval.study.declarations.metric.declared", lambda kind: (*declared(kind), metric))
            yield

    return declaring


def checked(study, shards=None):
    findings = Findings()
    check_scores(study.store, shards or scored_shards(study.store, study.plan.record), findings, float, "archive")
    return findings


def test_no_column_is_declared_twice():
    assert len({metric.column for metric in declared(Metric)}) == len(declared(Metric))


def test_stored_scores_that_lack_it_are_scored_again_under_the_same_names(tmp_path, added):
    study = Study(tmp_path, seeds=[1, 2]).score()
    before, samples, names = study.cells(), modification_times(study.store.root / "samples"), set(tmp_path.rglob("*"))
    manifests = {study.store.manifest("score", job.stem) for job in study.plan.score_shards}
    with added(LETTERS):
        assert manifests <= {stale.file for stale in stale_files(study.jobs, "test")}
        assert "letters" not in set(contrasts_table(before, BY_SEED)["metric"])
        assert "before letters" in version_warnings(before, study.store.inside)[-1]
        assert study.score().total("cells_scored", "score") == 4
        assert not manifests & {stale.file for stale in stale_files(study.jobs, "test")}
        assert study.score().total("cells_scored", "score") == 0

        cells = study.cells()
        assert (
            cells[before.columns]
            .drop(columns=["budgets", "saturated_budgets", "budget_strategies"])
            .equals(before.drop(columns=["budgets", "saturated_budgets", "budget_strategies"]))
        )
        assert (cells[["letters", "letters_human"]] > 12).all(axis=None)
        assert "letters" in set(contrasts_table(cells, BY_SEED)["metric"]) & set(explained_metrics(cells))
        pairs, _ = find_pairs(cells, Side("high_entropy"), Side("none"), unequal_nfe=True)
        assert comparison_table(pairs, cells, BY_SEED).set_index("metric").loc["letters", "smallest_gap"] == 2
    assert (modification_times(study.store.root / "samples"), set(tmp_path.rglob("*"))) == (samples, names)


@pytest.mark.parametrize(("higher", "flips"), [(None, []), (True, []), (False, ["letters by 10"])])
def test_it_reverses_a_ranking_only_if_it_has_a_direction(added, higher, flips):
    cells = joined(made_up("none", 8, 8, mauve=0.9, letters=50), made_up("random", 8, 8, mauve=0.5, letters=40))
    with added(replace(LETTERS, higher=higher)):
        assert reversals_table(cells, BY_SEED)["b_leads"].tolist() == flips


def test_a_null_has_its_reason(tmp_path, added):
    with added(Metric("rhymes", "Rhymes", lambda texts: float("nan"), human="", needs="a poem")):
        cells = Study(tmp_path).score().cells()
    assert cells["rhymes"].isna().all() and cells["notes"].str.contains("no rhymes: it needs a poem").all()


def test_verified_scores_have_it_in_all_cells_or_in_none(tmp_path, added):
    study = Study(tmp_path).score()
    with added(LETTERS):
        findings = checked(study)
        assert not findings.faults and "before letters" in findings.remarks[0]
        shards = scored_shards(study.score().store, study.plan.record)
        assert not checked(study).faults
        file = study.store.scores(shards[0].cells[0], shards[0].shard.scoring)
        table, provenance = read_table(file)
        write_table(file, table.drop_columns("letters"), provenance)
        assert ["letters is None" in fault for fault in checked(study, shards).faults] == [True]
