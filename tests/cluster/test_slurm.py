"""Run by `.ci/with-slurm .venv/bin/pytest -m cluster`."""

import os
import re
import shutil
import subprocess
import time

import pandas as pd
import pytest
import yaml
from support.paths import ROOT
from support.studies import Clone, Study, care_eval, read_samples

pytestmark = pytest.mark.cluster

OVERLAY = ROOT / "tests/cluster/overlay"


def cancel_the_first_running_job(workflow):
    while workflow.poll() is None:
        if running := subprocess.check_output(["squeue", "--noheader", "--states=R", "--format=%i"]).split():
            subprocess.run(["scancel", running[0]], check=True)
            return int(running[0])
        time.sleep(0.2)
    return None


@pytest.fixture(scope="module")
def on_slurm(tmp_path_factory):
    """The smoke study with one job cancelled: its folder, that job's id and the sbatch command lines."""
    clone, shims = Clone(tmp_path_factory.mktemp("slurm")), tmp_path_factory.mktemp("bin")
    # A file per call: jobs are submitted side by side, and their writes to one file would mix.
    (shims / "sbatch").write_text(
        f'#!/bin/sh\nprintf %s "$*" >"{shims}/$(date +%s%N)-$$.call"\nexec {shutil.which("sbatch")} "$@"\n'
    )
    (shims / "sbatch").chmod(0o755)
    command = clone.command("smoke", "--profile", "slurm", "--profile", OVERLAY)
    environment = os.environ | {"PATH": f"{shims}:{os.environ['PATH']}"}
    with (
        (clone.folder / "output").open("w") as output,
        subprocess.Popen(command, cwd=clone.folder, env=environment, stdout=output, stderr=output) as workflow,
    ):
        try:
            cancelled = cancel_the_first_running_job(workflow)
            workflow.wait(timeout=600)
        finally:
            workflow.kill()
    output = (clone.folder / "output").read_text()
    assert workflow.returncode == 0, output
    calls = [call for file in sorted(shims.glob("*.call")) if "--comment" in (call := file.read_text())]
    return clone.folder, cancelled, calls


def test_a_cancelled_job_is_retried_with_more_memory_and_time(on_slurm):
    _, cancelled, calls = on_slurm
    assert "JobState=CANCELLED" in subprocess.check_output(["scontrol", "show", "job", str(cancelled)], text=True)
    requests = {}
    for call in calls:
        asked = [int(re.search(rf"{flag}[ =]'?(\d+)", call)[1]) for flag in ("--mem", " -t")]
        requests.setdefault(re.search(r"--comment[ =](\S+)", call)[1], []).append(asked)
    ((first, second),) = [attempts for attempts in requests.values() if len(attempts) > 1]
    assert second[0] > first[0]
    assert second[1] > first[1]


def test_the_tables_equal_a_local_runs(on_slurm, tmp_path):
    config = yaml.safe_load((ROOT / "config.yaml").read_text())
    config["studies"]["smoke"]["products"] = ["anova", "contrasts", "compute_matched"]
    Clone(tmp_path, config).snakemake("smoke_analyze")
    pd.testing.assert_frame_equal(read_samples(on_slurm[0] / "results/store"), read_samples(tmp_path / "results/store"))
    tables = sorted((tmp_path / "results/smoke/tables").glob("*.parquet"))
    assert len(tables) >= 4
    for table in tables:
        theirs = pd.read_parquet(on_slurm[0] / table.relative_to(tmp_path))
        pd.testing.assert_frame_equal(theirs, pd.read_parquet(table), check_exact=True)


def test_generation_and_scoring_get_one_gpu_and_nothing_else_is_submitted(on_slurm):
    calls = on_slurm[2]
    rules = [re.search(r"--comment[ =]rule_([a-z_]+?)_wildcards", call)[1] for call in calls]
    assert sorted(rules) == ["generate_shard"] * 5 + ["score_shard"] * 2
    for call in calls:
        assert re.findall(r"--(?:gpus|gres)\S*", call) == ["--gpus=1"]
        assert "--ntasks-per-gpu" not in call


def test_care_eval_run_takes_a_network_through_slurm_without_a_network(tmp_path, masked_lm, gpt2):
    flags = "--strategy none --steps 4 --unmask_temp 0 --seeds 1 --tasks sotu_prefix --samples 4 --generate_tokens 8"
    scorers = ["--evaluator", gpt2, "--featurizer", gpt2, "--products", "cells"]
    done = care_eval("run", "--model", masked_lm, *flags.split(), *scorers, "--profile", "slurm", OVERLAY, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "SLURM jobid" in (tmp_path / "outputs/logs/snakemake.log").read_text()
    assert pd.read_parquet(tmp_path / "outputs/tables/cells.parquet")["nfe"].tolist() == [4]


def test_a_really_full_disk_stops_the_run_and_a_rerun_finishes(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    flags = "--model markov --strategy none high_entropy --steps 8 --unmask_temp 0 --seeds 1 --tasks sotu_prefix"
    flags += " --samples 60 --prefix_tokens 4 --generate_tokens 12 --batch_size 1 --products cells"
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=900k", "tmpfs", disk], check=True)
    try:
        full = care_eval("run", *flags.split(), "--outputs", disk)
        assert full.returncode == 2, full.stderr
        assert "No space left on device" in full.stderr
        assert list(disk.glob("store/parts/*/*.parquet")), "the disk should fill in mid-generation"
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        assert care_eval("run", *flags.split(), "--outputs", disk).returncode == 0
        undisturbed = Study(tmp_path / "plain", samples=60).generate()
        pd.testing.assert_frame_equal(read_samples(disk / "store"), undisturbed.samples())
    finally:
        subprocess.run(["umount", disk], check=True)
