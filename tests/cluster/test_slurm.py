"""Run by `.ci/with-slurm .venv/bin/pytest -m cluster`."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager

import pandas as pd
import pytest
import yaml
from support.adapters import lora_and_merged
from support.checkpoints import save_masked_lm
from support.paths import ROOT, has_real_data, real_data
from support.plugins import save_strategies
from support.simulated_cuda import NAME, with_cuda
from support.studies import Clone, Study, care_eval, config_of, read_samples

from care_eval.store.files import read_table

pytestmark = pytest.mark.cluster

OVERLAY = ROOT / "tests/cluster/overlay"
OWT = "owt/openwebtext_1000.jsonl.gz"
PROFILES = ["--profile", "slurm", "--profile", OVERLAY]


class Submissions:
    """An sbatch that keeps its command lines."""

    def __init__(self, folder):
        self.folder = folder
        # A file per call: jobs are submitted side by side, and their writes to one file would mix.
        (folder / "sbatch").write_text(
            f'#!/bin/sh\nprintf %s "$*" >"{folder}/$(date +%s%N)-$$.call"\nexec {shutil.which("sbatch")} "$@"\n'
        )
        (folder / "sbatch").chmod(0o755)
        self.environment = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}

    @property
    def calls(self):
        return [call for file in sorted(self.folder.glob("*.call")) if "--comment" in (call := file.read_text())]

    @property
    def rules(self):
        return [re.search(r"--comment[ =]rule_([a-z_]+?)_wildcards", call)[1] for call in self.calls]


@pytest.fixture
def submissions(tmp_path_factory):
    return Submissions(tmp_path_factory.mktemp("bin"))


def running_generation():
    listing = subprocess.check_output(["squeue", "--noheader", "--states=R", "--format=%i %k"], text=True)
    return [line.split()[0] for line in listing.splitlines() if "generate_shard" in line]


def until(happened, workflow):
    while not (found := happened()):
        assert workflow.poll() is None
        time.sleep(0.2)
    return found


@contextmanager
def started(clone, environment, *targets):
    with (
        (clone.folder / "output").open("a") as output,
        subprocess.Popen(
            clone.command(*targets, *PROFILES), cwd=clone.folder, env=environment, stdout=output, stderr=output
        ) as workflow,
    ):
        try:
            yield workflow
            workflow.wait(timeout=600)
        finally:
            workflow.kill()
            print((clone.folder / "output").read_text())


@pytest.fixture(scope="module")
def on_slurm(tmp_path_factory):
    """The smoke study with one job cancelled: its folder, that job's id and what was submitted."""
    clone, submissions = Clone(tmp_path_factory.mktemp("slurm")), Submissions(tmp_path_factory.mktemp("bin"))
    with started(clone, submissions.environment, "smoke") as workflow:
        cancelled = until(running_generation, workflow)[0]
        subprocess.run(["scancel", cancelled], check=True)
    assert workflow.returncode == 0
    return clone.folder, cancelled, submissions


def test_a_cancelled_job_is_retried_with_more_memory_and_time(on_slurm):
    _, cancelled, submissions = on_slurm
    assert "JobState=CANCELLED" in subprocess.check_output(["scontrol", "show", "job", str(cancelled)], text=True)
    requests = {}
    for call in submissions.calls:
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


def test_the_canary_generation_and_scoring_of_markov_get_no_gpu_and_nothing_else_is_submitted(on_slurm):
    submissions = on_slurm[2]
    assert submissions.rules[0] == "canary_job"
    assert sorted(submissions.rules[1:]) == ["generate_shard"] * 5 + ["score_shard"] * 2
    assert not any(re.search("--gpus|--gres", call) for call in submissions.calls)


def test_a_lora_and_a_block_model_go_from_web_pages_to_an_archive_once_the_nodes_can_use_their_gpus(
    tmp_path, family_folder, gpt2, corpus, submissions
):
    pages = real_data(OWT) if has_real_data(OWT) else corpus
    lora, _ = lora_and_merged(family_folder("llada"), tmp_path / "tuned")
    sizes = {"samples": 4, "prefix_tokens": 8, "generate_tokens": 12, "steps": None, "nfe": [4, 8]}
    grid = {"tasks": ["openwebtext_prefix"], "data": str(pages), "unmask_temp": [0.25], **sizes}
    scorers = {"evaluator": str(gpt2), "featurizer": str(gpt2)}
    offline = submissions.environment | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}

    flags = "--strategy none --steps 4 --seeds 1 --tasks openwebtext_prefix --samples 4 --generate_tokens 8"
    models = ["--model", lora, "--evaluator", gpt2, "--featurizer", gpt2, "--data", pages]
    refused = care_eval("run", *models, *flags.split(), "--profile", "slurm", OVERLAY, cwd=tmp_path, env=offline)
    assert (refused.returncode, submissions.rules) == (2, ["canary_job"]), refused.stderr
    assert "No job was queued" in refused.stderr
    assert "nvidia-smi finds no driver" in refused.stderr

    study = scorers | {"products": ["pareto", "compute_matched"]}
    clone = Clone(tmp_path, config_of(None, study, models=[str(lora), str(family_folder("sdar"))], **grid))
    output = clone.snakemake("archive", *PROFILES, env=with_cuda(offline))
    assert "flock" not in output
    assert sorted(submissions.rules[1:]) == ["canary_job", *["generate_shard"] * 2, *["score_shard"] * 2]
    for call in submissions.calls:
        assert re.findall(r"--(?:gpus|gres)\S*", call) == ["--gpus=1"]
        assert "--ntasks-per-gpu" not in call
    results = tmp_path / "results"
    cells = pd.read_parquet(results / "test/tables/cells.parquet")
    assert (set(cells["model"]), set(cells["dtype"])) == ({"lora", "sdar"}, {"bfloat16"})
    assert cells["ppl"].notna().all()
    for file in cells["samples_file"]:
        assert read_table(results / "store" / file)[1]["runtimes"][0]["device"] == NAME
    # SDAR has three blocks or four here, and high_entropy takes two passes for each.
    matched = pd.read_parquet(results / "test/tables/compute_matched.parquet")
    unmet = matched.loc[matched["status"] == "cannot be met", ["model", "strategy", "budget"]]
    assert unmet.to_numpy().tolist() == [["sdar", "high_entropy", 4]]
    assert (tmp_path / "figures/test/pareto.pdf").read_bytes().startswith(b"%PDF")
    verified = care_eval("verify", results / "test/archive.zip")
    assert verified.returncode == 0, verified.stdout + verified.stderr


STALLING = """
import time
from pathlib import Path

from care_eval import RemaskingStrategy

HERE = Path(__file__).parent


class Stalling(RemaskingStrategy):
    name = "stalling"

    def select(self, logits, history, step):
        while any(HERE.glob("results/store/parts/*/*.parquet")) and not (HERE / "go").exists():
            time.sleep(0.1)
        return self.worst(-self.confidence)
"""


def test_a_job_outlives_pre_emption_and_a_lost_login_and_is_submitted_once(tmp_path, submissions):
    top = {"plugins": [str(save_strategies(tmp_path, STALLING))], "batch_size": 1}
    clone = Clone(tmp_path, config_of(top, strategies=["stalling"]))
    with started(clone, submissions.environment, "generate") as workflow:
        (part,) = until(lambda: list(tmp_path.glob("results/store/parts/*/*.parquet")), workflow)
        (job,), saved = running_generation(), read_table(part)[0]["nfe"][0].as_py()
        said = care_eval("status", cwd=tmp_path).stdout
        assert said.startswith("results/test: running.") and "0 of 1 cells, 1 of 6 samples" in said
        assert re.search(rf"Running:\n  generate markov/.*Slurm job {job}\n", said), said
        urgent = ["--partition=urgent", "--cpus-per-task=8", "--mem=100", "--output=/dev/null", "--wrap=true"]
        subprocess.run(["sbatch", *urgent], check=True)
        until(lambda: "Restarts=1" in subprocess.check_output(["scontrol", "show", "job", job], text=True), workflow)
        workflow.send_signal(signal.SIGHUP)
    said = care_eval("status", cwd=tmp_path).stdout
    assert "its workflow is gone, but the jobs below go on" in said and f"Slurm job {job}" in said, said
    assert "snakemake --cores 2 generate --profile slurm" in said
    with started(clone, submissions.environment, "generate") as workflow:
        until(lambda: f"scancel {job}" in (tmp_path / "output").read_text(), workflow)
        # A file that the plug-in names would count for its results, and a plain folder does not.
        (tmp_path / "go").mkdir()
        subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"], check=False)
    assert (workflow.returncode, submissions.rules) == (0, ["canary_job", "generate_shard"])
    (manifest,) = tmp_path.glob("results/store/manifests/generate/**/*.json")
    assert json.loads(manifest.read_text())["nfe"] == read_samples(tmp_path / "results/store")["nfe"].sum() - saved


def test_large_checkpoints_go_to_their_own_nodes_within_those_nodes_time_limit(tmp_path, submissions, gpt2):
    (tmp_path / "site").mkdir()
    # As text, since Snakemake rounds a number.
    large = {"large_from_gb": "'0.002'", "large_slurm_partition": "big", "large_gres": "gpu:dummy-80gb:1"}
    (tmp_path / "site/config.yaml").write_text(yaml.safe_dump({"default-resources": large | {"gres": "gpu:dummy:1"}}))
    # 4 MB of weights, where the evaluator has a tenth of that.
    checkpoint = save_masked_lm(tmp_path / "checkpoint", intermediate_size=8192)
    top = {"models": {"large": {"source": str(checkpoint)}}}
    config = config_of(top, {"evaluator": str(gpt2), "featurizer": "ngram"}, models=["large", "markov"])
    config["studies"]["test"]["grids"][0] |= {"strategies": ["none"], "steps": [1], "samples": 2}
    environment = with_cuda(submissions.environment)
    Clone(tmp_path, config).snakemake("generate", *PROFILES, "--profile", "site", env=environment)
    (samples,) = tmp_path.glob("results/store/samples/large*/**/*.parquet")
    assert read_table(samples)[1]["runtimes"][0]["device"] == NAME
    assert all(len(re.findall("--gpus|--gres", call)) <= 1 for call in submissions.calls)
    asked = [re.search(r"-p (\w+) .*-t (\d+) (?:.*--g\S*=(\S+))?", call).groups("") for call in submissions.calls]
    assert sorted(zip(submissions.rules, [(partition, gpus) for partition, _, gpus in asked], strict=True)) == [
        ("canary_job", ("big", "dummy-80gb:1")),
        ("canary_job", ("main", "")),
        # This one tries the evaluator.
        ("canary_job", ("main", "gpu:dummy:1")),
        ("generate_shard", ("big", "dummy-80gb:1")),
        ("generate_shard", ("main", "")),
    ]
    assert max(int(minutes) for partition, minutes, _ in asked if partition == "big") == 12


def test_a_split_shard_is_searched_decoded_and_joined_by_jobs_of_their_own(tmp_path, submissions):
    grid = {"strategies": ["high_entropy"], "steps": None, "nfe": [8], "samples": 12}
    resources = {"tokens_per_second": 0.01, "max_runtime_minutes": 30}
    Clone(tmp_path, config_of({"resources": resources}, **grid)).snakemake(
        "generate", *PROFILES, env=submissions.environment
    )
    assert submissions.rules == ["canary_job", *["generate_shard"] * 4]
    whole = Study(tmp_path / "whole", **grid).generate()
    pd.testing.assert_frame_equal(read_samples(tmp_path / "results/store"), whole.samples())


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
