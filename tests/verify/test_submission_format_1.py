"""A submission that release 0.1.0 wrote, before results had budgets and errors by document."""

import json
import tarfile

import pytest
from support.paths import ROOT
from support.submissions import edit_json

from care_eval.errors import UserError
from care_eval.verify.submissions.entries import Receipts, load_entry

#: That release kept this submission's receipt under this name.
RECEIPT = "620350aaaf3485299b457c1ed73970c65669c4f9331ba38df3c6cbae6427d11b.json"


@pytest.fixture
def file(tmp_path):
    with tarfile.open(ROOT / "tests/store/format_1.tar.xz") as packed:
        packed.extractall(tmp_path / "sent", filter="data")
    return tmp_path / "sent/submission.json"


@pytest.fixture
def receipts(tmp_path):
    return Receipts(tmp_path / "receipts")


@pytest.fixture
def verify(command, file, receipts):
    return lambda *flags: command("verify", file, "--inexact", "--receipts", receipts.folder, *flags)


def test_it_opens_whole_and_keeps_its_receipt(file, receipts):
    submission = load_entry(file, receipts).submission
    assert submission.model_dump(mode="json", exclude_unset=True) == json.loads(file.read_text())
    assert (submission.format_version, {result.budget for result in submission.results}) == (1, {None})
    assert receipts.path(submission).name == RECEIPT


def test_a_rerun_verifies_it(verify):
    status, output, errors = verify("--rerun", "--rerun_seed", 0)
    assert status == 0, output + errors
    assert "Tier: verified" in output


def test_its_errors_over_seeds_are_still_checked(file, receipts, verify):
    edit_json(file, lambda submission: submission["results"][0]["metrics"]["ppl"].update(se=1.0))
    status, output, _ = verify()
    assert status == 1
    assert "metrics.ppl.se is 1.0 in the submission, but the evidence gives 2.035" in output
    with pytest.raises(UserError, match="has no tier"):
        load_entry(file, receipts)


@pytest.mark.parametrize(("model", "status"), [("markov-block", 0), ("gpt2", 1)])
def test_only_the_contradiction_that_its_release_listed_by_mistake_is_excused(file, verify, model, status):
    listed = {"key": "model.checkpoint_id", "declared": model, "found": f"the samples are of {model}"}
    edit_json(file, lambda submission: submission["contradictions"].append(listed))
    assert verify()[0] == status
