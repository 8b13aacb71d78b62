"""Kills, full disks, damage and rivals: a plain rerun must give the samples of an undisturbed run."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import time
from itertools import count
from pathlib import Path

import pandas as pd
import psutil
import pytest
from support.paths import ROOT
from support.studies import Clone, Study, config_of, modification_times, read_samples

from care_eval.runner.run import stale_files

GRID = {"samples": 30, "generate_tokens": 48, "steps": [48], "unmask_temp": [0, 0.25]}
TOP = {"batch_size": 1}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return Study(tmp_path_factory.mktemp("undisturbed"), **GRID).score()


def assert_same_results(folder, undisturbed):
    pd.testing.assert_frame_equal(read_samples(folder / "results/store"), undisturbed.samples())
    pd.testing.assert_frame_equal(pd.read_parquet(folder / "results/test/tables/cells.parquet"), undisturbed.cells())


def saved_nfe(store):
    """Of every sample that is on disk, in a whole cell or in a part."""
    rows = [pd.read_parquet(file) for name in ("samples", "parts") for file in (store / name).rglob("[!.]*.parquet")]
    return pd.concat(rows).drop_duplicates(["strategy", "unmask_temp", "prompt_id"])["nfe"].sum() if rows else 0


def nfe_by_manifest(store):
    return {path: json.loads(path.read_text())["nfe"] for path in store.glob("manifests/generate/**/*.json")}


def start(clone, *targets):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(clone.command(*targets), cwd=clone.folder, start_new_session=True, **quiet)


def kill(workflow):
    """Snakemake and its jobs, which share the session that `start` made."""
    jobs = psutil.Process(workflow.pid).children(recursive=True)
    os.killpg(workflow.pid, signal.SIGKILL)
    workflow.wait()
    while any(job.is_running() and job.status() != psutil.STATUS_ZOMBIE for job in jobs):
        time.sleep(0.01)


@pytest.mark.slow
def test_kills_at_random_moments_lose_no_saved_batch(tmp_path, undisturbed):
    clone, store, moments = (
        Clone(tmp_path, config_of(TOP, {"products": ["cells"]}, **GRID)),
        tmp_path / "results/store",
        random.Random(0),
    )
    saved = 0
    # While preparing, twice while generating, and while scoring.
    for sign in ("locks/*", "parts/*/*.parquet", "parts/*/*.parquet", "locks/score*"):
        earlier, workflow = set(store.glob(sign)), start(clone, "analyze")
        while not set(store.glob(sign)) - earlier:
            assert workflow.poll() is None
            time.sleep(0.02)
        time.sleep(moments.uniform(0, 0.5))
        before = saved_nfe(store) if sign.startswith("locks") else saved + 1
        kill(workflow)
        saved = saved_nfe(store)
        assert saved >= before
        if sign.startswith("parts"):
            assert saved < undisturbed.total("nfe"), "the kill should fall in mid-generation"
            last_saved = saved
    clone.snakemake("analyze")
    assert_same_results(tmp_path, undisturbed)
    assert sum(nfe_by_manifest(store).values()) == undisturbed.total("nfe") - last_saved


@pytest.mark.slow
def test_two_runs_on_one_store_compute_no_cell_twice(tmp_path, undisturbed):
    clone = Clone(tmp_path, config_of(TOP, {"products": ["cells"]}, **GRID))
    rivals = [start(clone, "generate") for _ in range(2)]
    seen = {}
    while any(rival.poll() is None for rival in rivals):
        for file in tmp_path.glob("results/store/samples/**/[!.]*.parquet"):
            seen.setdefault(file, set()).add(file.stat().st_mtime_ns)
        time.sleep(0.05)
    clone.snakemake("analyze")
    assert_same_results(tmp_path, undisturbed)
    assert {file: {time} for file, time in modification_times(tmp_path / "results/store/samples").items()} == seen


def test_a_disk_that_fills_at_any_write_loses_only_that_write(tmp_path, corpus, monkeypatch):
    grid = {"samples": 4, "data": str(corpus)}
    expected, fsync = Study(tmp_path / "plain", **grid).score(), os.fsync

    for failing in count():
        writes, study = count(), Study(tmp_path / str(failing), **grid)

        def fill_up(descriptor, writes=writes, failing=failing):
            if next(writes) >= failing:
                os.ftruncate(descriptor, 10)
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fill_up)
            try:
                study.generate(batch_size=2).score()
                break
            except OSError:
                saved = saved_nfe(study.store.root)
        assert not list(study.store.root.rglob("*.tmp"))
        assert study.generate(batch_size=2).total("nfe") == expected.total("nfe") - saved
        pd.testing.assert_frame_equal(study.score().cells(), expected.cells())
    assert failing > 15


@pytest.mark.parametrize("kind", ["chains", "prompts", "samples", "scores", "manifests"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-9] + b"123456789")])
def test_damage_to_any_kind_of_stored_file_makes_one_job_due_and_is_mended(tmp_path, corpus, kind, damage):
    study = Study(tmp_path, data=str(corpus)).score()
    cells, manifests = study.cells(), study.jobs.manifests()
    assert list(stale_files(study.jobs, "test")) == []
    damage(next(file for file in (study.store.root / kind).rglob("*") if file.is_file()))
    due = {stale.file for stale in stale_files(study.jobs, "test")}
    assert sum(manifest in due or not manifest.exists() for manifest in manifests) == 1
    pd.testing.assert_frame_equal(study.score().cells(), cells)


def test_a_copied_store_is_still_whole(tmp_path, undisturbed):
    shutil.copytree(undisturbed.layout.outputs, tmp_path / "copy", copy_function=shutil.copy)
    copy = Study(tmp_path / "copy", **GRID)
    assert list(stale_files(copy.jobs, "test")) == []


@pytest.mark.slow
def test_one_figure_alone_then_damage_and_eviction(tmp_path, undisturbed, command, monkeypatch):
    clone, samples = (
        Clone(tmp_path, config_of(None, {"products": ["pareto", "mauve_vs_nfe"]}, **GRID)),
        tmp_path / "results/store/samples",
    )
    shutil.copytree(ROOT / "src", tmp_path / "src")
    own_code = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "src")}}

    def changed_by(*targets):
        before = modification_times(tmp_path / "results") | modification_times(tmp_path / "figures")
        clone.snakemake(*targets, **own_code)
        after = modification_times(tmp_path / "results") | modification_times(tmp_path / "figures")
        changed = (file for file in after if after[file] != before.get(file) and not file.name.endswith(".caption.tex"))
        return sorted(file.relative_to(tmp_path).as_posix() for file in changed)

    assert [name for name in changed_by("figures/test/pareto.pdf") if "figures" in name] == ["figures/test/pareto.pdf"]
    changed_by()
    (tmp_path / "figures/test/pareto.pdf").unlink()
    assert changed_by("figures/test/pareto.pdf") == ["figures/test/pareto.pdf"]
    with (tmp_path / "src/care_eval/report/curve_figures.py").open("a") as code:
        code.write("# edited\n")
    assert changed_by() == ["figures/test/mauve_vs_nfe.pdf"]
    # No rule names this module, and only figures import it.
    with (tmp_path / "src/care_eval/report/style.py").open("a") as code:
        code.write("# edited\n")
    assert changed_by() == ["figures/test/mauve_vs_nfe.pdf", "figures/test/pareto.pdf"]

    monkeypatch.chdir(tmp_path)
    assert "Add --yes" in command("evict", "--strategy", "none", "--unmask_temp", "0.25")[1]
    assert len(list(samples.rglob("*.parquet"))) == 4
    assert "Evicted 1 cells" in command("evict", "--strategy", "none", "--unmask_temp", "0.25", "--yes")[1]
    assert command("evict", "--seed", 7, "--yes")[0] == command("evict", "--yes")[0] == 2
    assert "generate_shard" in clone.snakemake("figures/test/pareto.pdf", "--dry-run", **own_code)
    damaged = next(samples.glob("*/*/high_entropy/*unmask0_*"))
    damaged.write_bytes(b"damaged")
    again = [Path(name) for name in changed_by("analyze") if "store/samples" in name]
    assert [(file.parent.name, file.suffix) for file in again] == [
        ("high_entropy", ".parquet"),
        ("high_entropy", ".kept-1"),
        ("none", ".parquet"),
    ]
    assert damaged.with_name(f"{damaged.name}.kept-1").read_bytes() == b"damaged"
    assert_same_results(tmp_path, undisturbed)
