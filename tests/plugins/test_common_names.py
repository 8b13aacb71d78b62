"""A plug-in cannot have a setting that is named like a common one, but earlier releases stored the cells of some.

common_names.tar.xz is the archive of such a study, as an earlier release wrote it, so it is never written anew. For
size, it lacks care-eval's code, report.html and installed.txt.
"""

import tarfile
import zipfile
from pathlib import Path

import pytest
from support.plugins import STRATEGIES, save_strategies
from support.studies import Study

from care_eval import UnmaskingOrder, sample
from care_eval.errors import UserError
from care_eval.study.declarations.strategy import COMMON

CHANGED = "Own:cache=5,stop_at_end=true,on=false"
PLANNED = (
    '{"name":"Own","class_name":"Own","remasks":true,"defaults":{"fraction":0.15,"warmup":0.3,"extra_pass":true,'
    '"cache":3,"stop_at_end":false,"on":true},"source":"FILE","fingerprint":"be7cff0f4323faf8"}'
)


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).with_name("common_names.tar.xz")) as packed:
        for member in packed:
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(packed.extractfile(member).read())
    return tmp_path


def as_planned(old, strategy, seeds):
    """The study as the folder's study.yaml had it."""
    file = old / "code/plugins/1/own.py"
    top = {"plugins": [str(file)], "fingerprints": {f"{file}::Own": PLANNED.replace("FILE", str(file))}}
    return Study(old, top, strategies=[strategy], steps=[4], samples=4, generate_tokens=8, seeds=seeds)


@pytest.mark.parametrize("name", [*COMMON, "on"])
def test_such_a_setting_is_refused_in_a_file_and_in_a_class(tmp_path, name):
    file = save_strategies(tmp_path, STRATEGIES.replace("chance =", f"{name} =") + "\nraise SystemExit")
    with pytest.raises(UserError, match=f"Coin in .*strategies.py has an attribute {name}, .* Rename it"):
        Study(tmp_path / "out", {"plugins": [str(file)]})
    with pytest.raises(UserError, match=f"Own has an attribute {name}, .* Rename it"):
        sample("markov", type("Own", (UnmaskingOrder,), {name: 3}), "we must")


@pytest.mark.parametrize("strategy", ["Own", CHANGED])
def test_its_stored_cells_keep_their_keys_and_no_further_one_is_made(old, strategy):
    study = as_planned(old, strategy, [42, 43])
    assert [study.store.samples(cell).exists() for cell in study.plan.cells] == [True, True]
    with pytest.raises(UserError, match="has an attribute cache"):
        as_planned(old, strategy, [44]).generate()


def test_its_archive_is_verified_and_its_table_is_compared(old, command):
    files = [file for file in old.rglob("*") if file.is_file()]
    with zipfile.ZipFile(old / "archive.zip", "w") as archive:
        for file in files:
            archive.write(file, file.relative_to(old))
    status, output, errors = command("verify", old / "archive.zip", "--inexact")
    assert status == 0, output + errors
    assert "The scores of all 6 cells follow" in output
    status, output, errors = command(
        "compare", CHANGED, "Own", "--outputs", old, "--allow_unequal_nfe", "--metric", "ppl"
    )
    assert status == 0, output + errors
