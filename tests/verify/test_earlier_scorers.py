"""Stores and submissions from before a scorer was corrected."""

import shlex
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.downstream import ITEMS, SUMS, save_long_model, saved, study_of
from support.studies import Study, modification_times
from support.submissions import bundled, edit_table, fit_checksums

from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.views import setting_views
from care_eval.errors import UserError
from care_eval.planning.scoring import CORRECTIONS
from care_eval.protocols.answers import hellaswag, maths, programs
from care_eval.study.declarations.task import ScorerCorrection


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    return save_long_model(tmp_path_factory.mktemp("long"))


@pytest.fixture
def earlier(monkeypatch):
    """Within it no scorer has been corrected, and each marks otherwise than today's."""

    @contextmanager
    def release():
        with monkeypatch.context() as patch:
            for scorer in list(CORRECTIONS):
                patch.delitem(CORRECTIONS, scorer)
            patch.setattr(maths, "_value", lambda text: 1)
            patch.setattr(hellaswag, "choice_in", lambda answer, endings: 1)
            patch.setattr(programs, "program", lambda doc, answer: "pass")
            patch.setattr("care_eval.protocols.answers.prompts.times_asked", lambda *given: 1)
            patch.setattr("care_eval.protocols.answers.marks.require_right_examples", lambda *given: None)
            yield

    return release


def test_a_correction_scores_only_its_own_cells_again_and_generates_nothing(tmp_path, long_model, earlier, monkeypatch):
    shots = saved(tmp_path / "shots.jsonl", [{"question": "Own?", "answer": "#### 1"}] * 4)

    def run():
        return Study(tmp_path / "out").score(), study_of(tmp_path, "gsm8k", long_model, shots=shots).score()

    with earlier():
        study = run()[1]
        old = study.cells()
    kept = modification_times(study.store.root / "samples") | modification_times(study.store.root / "prompts")
    markov, sums = run()
    assert [each.total("cells_scored", "score") for each in (markov, sums)] == [2, 2]
    assert old["score_numeric"].min() == 1 > sums.cells()["score_numeric"].max()
    flagged = ["an earlier scorer" in str(setting_views(cells, BY_SEED)[0].flags) for cells in (old, sums.cells())]
    assert flagged == [True, False]

    monkeypatch.setitem(CORRECTIONS, "gsm8k", (*CORRECTIONS["gsm8k"], ScorerCorrection("erred")))
    assert [each.total("cells_scored", "score") for each in run()] == [0, 2]
    assert kept.items() <= modification_times(study.store.root).items()


def test_stored_prompts_that_give_their_answer_away_are_refused_until_they_are_made_anew(tmp_path, long_model, earlier):
    with earlier():
        study_of(tmp_path, "gsm8k", long_model, samples=9).score()
    study = study_of(tmp_path, "gsm8k", long_model, samples=9)
    with pytest.raises(UserError, match=f"In 4 of the {len(SUMS)} stored prompts") as refusal:
        study.score()
    for file in shlex.split(str(refusal.value).partition("\nrm ")[2]):
        Path(file).unlink()
    assert len(study.score().cells()) == study.total("cells_computed") == 2


@pytest.mark.parametrize(
    ("task", "column"), [("gsm8k", "score_numeric"), ("hellaswag", "score"), ("humaneval", "score")]
)
def test_earlier_marks_are_named_and_not_called_forged(tmp_path, long_model, earlier, command, request, task, column):
    if task == "humaneval":
        request.getfixturevalue("needs_sandbox")
    data = saved(tmp_path / "items.jsonl", ITEMS[task][:8])
    grid = {"models": [long_model], "tasks": [task], "data": data, "steps": [1], "samples": 8}
    with earlier():
        file = bundled(tmp_path, None, {"allow_code_execution": True}, {"likelihood_draws": 1}, **grid)
    verify = "verify", file, "--receipts", tmp_path.with_name(f"receipts-{task}")
    status, output, errors = command(*verify, "--rerun", "--local", long_model, data)
    assert status == 0, output + errors
    assert f"skipped: The marks behind {column} and" in output and "an earlier scorer" in output
    assert "Tier: self-evaluated" in output
    assert ("among their worked examples" in output) == (task == "gsm8k")

    edit_table(min(tmp_path.glob("*/store/scores/**/*.parquet")), lambda rows: [rows[0] | {column: 0.123}])
    fit_checksums(file)
    status, output, _ = command(*verify)
    assert (status, f"{column} is 0.123 in the submission" in output) == (1, True)


def test_a_later_scorer_is_not_judged(tmp_path, command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(CORRECTIONS, "markov", (*CORRECTIONS["markov"], ScorerCorrection("erred")))
        file = bundled(tmp_path / "sent")
    status, _, errors = command("verify", file, "--receipts", tmp_path / "receipts")
    assert (status, "A later care-eval scored" in errors) == (2, True)
