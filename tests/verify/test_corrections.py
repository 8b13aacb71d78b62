"""Stores and submissions from before a strategy was corrected."""

import pytest
from support.studies import Study
from support.submissions import bundled

from care_eval.errors import UserError
from care_eval.site.sources import study_source
from care_eval.stages.generate import generate_shard
from care_eval.stages.listings import scored_shards
from care_eval.store.format1 import read_shard, shard_json
from care_eval.study.cells import version_notes

EARLIER = "made by version 1 of p2, an earlier one that has since been corrected"


@pytest.fixture
def uncorrected(monkeypatch):
    """Calls a function as the first release would."""

    def call(function, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr("care_eval.study.cells.Cell.corrected_faults", [])
            patch.setattr("care_eval.strategies.reranking.perturbed_score", lambda logits, *_: logits.amax(dim=1))
            return function(*arguments, **options)

    return call


def test_only_the_corrected_cells_are_made_again_and_the_old_study_still_opens(tmp_path, uncorrected):
    grid = {"strategies": ["none", "p2", "twin:p2"], "token_temp": [0, 1], "nfe": [6]}
    old = uncorrected(lambda: Study(tmp_path, **grid).score())
    assert [EARLIER in warning for warning in study_source(tmp_path).warnings] == [True]

    new = Study(tmp_path, **grid).score()
    # p2 at token_temp 1, by steps and by budget.
    assert (len(new.cells()), new.total("cells_computed"), new.total("cells_scored", "score")) == (12, 2, 2)
    assert study_source(tmp_path).warnings == []
    (before,), (after,) = (scored_shards(new.store, study.plan.record) for study in (old, new))
    assert [note.startswith(f"2 cells were {EARLIER}") for note in version_notes(before.cells)] == [True]
    assert (len(before.cells), version_notes(after.cells)) == (12, [])


def test_a_job_from_before_a_correction_writes_nothing_under_the_old_key(tmp_path, uncorrected):
    study = uncorrected(lambda: Study(tmp_path, strategies=["p2"]).prepare())
    sent = shard_json(study.plan.shards[0])
    assert "version" not in sent
    with pytest.raises(UserError, match="planned for version 1 of p2"):
        generate_shard(study.layout, read_shard(sent), tmp_path / "manifest.json")


@pytest.mark.parametrize(("strategies", "rerun"), [(["none", "p2"], "6 of 6 samples"), (["p2"], None)])
def test_verify_calls_them_neither_forged_nor_current(tmp_path, uncorrected, command, strategies, rerun):
    file = uncorrected(bundled, tmp_path / "sent", strategies=strategies)
    status, output, _ = command("verify", file, "--receipts", tmp_path / "receipts", "--rerun")
    assert (status, f"note:    1 cell was {EARLIER}" in output) == (0, True)
    assert "skipped: The rerun of the cells of p2" in output
    assert f"Generated again: {rerun}" in output if rerun else "Generated again" not in output
    assert "Tier: self-evaluated" in output


def test_a_corrected_strategys_own_cells_are_verified(tmp_path, command):
    file = bundled(tmp_path / "sent", strategies=["none", "p2"], nfe=[6])
    status, output, _ = command("verify", file, "--receipts", tmp_path / "receipts", "--rerun")
    assert (status, "Tier: verified" in output, "version" in output) == (0, True, False)
