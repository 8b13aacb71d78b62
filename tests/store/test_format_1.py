"""format_1.tar.xz holds what release 0.1.0 wrote for a markov study: a store, tables, an archive and a submission.

Users have such files, so it is never written anew. A new format gets a fixture of its own beside this one.
For size, its archive lacks code/, report.html and installed.txt.
"""

import json
import re
import tarfile
from pathlib import Path

import pytest

from care_eval.models.chain import Chain
from care_eval.planning.config_file import read_config_file
from care_eval.planning.jobs import Jobs
from care_eval.stages.record import read_record
from care_eval.store.files import read_json, read_table, write_table
from care_eval.store.manifests import read_manifest
from care_eval.store.samples import known_cell
from care_eval.study.fingerprints import sha256
from care_eval.study.keys import STAGE_VERSIONS
from care_eval.study.layout import Layout
from care_eval.tasks.prompts import Prompts
from care_eval.verify.anonymity import Anonymiser

FIXTURE = Path(__file__).with_name("format_1.tar.xz")


@pytest.fixture
def old(tmp_path, monkeypatch):
    assert sha256(FIXTURE) == "df5191446c0c9d74fe95b8f9efeb2055c9cd3dbd0f2352c7e4596e2ff5b4b6a7"
    with tarfile.open(FIXTURE) as packed:
        for member in packed:
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(packed.extractfile(member).read())
    monkeypatch.chdir(tmp_path)
    return Layout(Path("outputs"))


def test_its_status_has_all_of_its_samples(old, command):
    said = command("status")[1]
    assert said.startswith("outputs: not running. It has tables, but"), said
    assert re.search(r"generate +(\d+) of \1 cells, (\d+) of \2 samples", said), said


def test_every_stored_file_is_read_and_vouched_for(old):
    root = old.store.root
    manifests = set(root.glob("manifests/**/*.json"))
    listed = {file for manifest in manifests for file in read_manifest(manifest, old.store)[0]}
    assert listed == {file for file in root.rglob("*") if file.is_file()} - manifests
    provenances = [read_json(file) if file.suffix == ".json" else read_table(file)[1] for file in listed]
    assert [provenance["format_version"] for provenance in provenances] == [1] * 13
    assert Prompts.load(min(root.glob("prompts/**/*.parquet"))).prompts[0].prefix == "system of through which"
    assert len(Chain.load(*root.glob("chains/*")).words) == 256
    assert read_record(*old.results("run").glob("provenance/study-*")).tables == ("cells", "contrasts")


def test_its_config_finds_its_cells_under_its_stage_versions(old, monkeypatch):
    for stage in STAGE_VERSIONS:
        monkeypatch.setitem(STAGE_VERSIONS, stage, 1)
    monkeypatch.setattr("care_eval.study.keys.BUDGET_SEARCH_VERSION", 1)
    monkeypatch.setattr("care_eval.planning.scoring.CORRECTIONS", {})
    jobs = Jobs(read_config_file(Path("config.yaml")))
    assert all(read_manifest(manifest, old.store)[0] for manifest in jobs.manifests())
    assert [manifest.exists() for manifest in jobs.manifests()] == [True] * 6
    cells = [known_cell(old.store, cell) for cell in jobs.plan("run").work]
    assert {old.store.samples(cell) for cell in cells} == set(old.store.root.glob("samples/**/*.parquet"))
    first = read_table(min(map(old.store.samples, cells)))[0].to_pylist()[0]
    assert (first["text"], first["nfe"]) == (" it is how to provide economic and the come of the future", 15)


def test_its_tables_are_compared(old, command):
    status, output, _ = command("compare", "high_entropy", "none", "--allow_unequal_nfe", "--metric", "ppl", "--json")
    assert status == 0
    assert json.loads(output)[0]["gap"] == pytest.approx((41.95214 + 42.65877 - 26.41872 - 30.48905) / 2, abs=1e-4)


@pytest.mark.parametrize("file", ["outputs/archive.zip", "submission.json"])
def test_its_archive_and_its_submission_are_verified(old, command, file):
    status, output, errors = command("verify", file, "--inexact")
    assert status == 0, output + errors
    assert "match their checksums" in output
    assert "an earlier scorer, which gave no bigram_sq" in output


def test_a_store_of_format_1_loses_its_paths_and_keeps_its_rows(old):
    store = old.store
    samples = min(store.root.glob("samples/**/*.parquet"))
    rows, provenance = read_table(samples)
    provenance["settings"]["corpus"]["data"] = "/home/alice/texts.jsonl"
    write_table(samples, rows, provenance)
    copies = dict(Anonymiser().store(store, (file for file in store.root.rglob("*") if file.is_file())))
    assert not any(b"alice" in content for content in copies.values())
    for name, content in copies.items():
        store.inside(name).write_bytes(content)
    assert all(read_manifest(manifest, store)[0] for manifest in store.root.glob("manifests/**/*.json"))
    assert read_table(samples)[0] == rows
