"""Large studies, damaged products, signals and rival runs."""

import errno
import fcntl
import os
import resource
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest
from support.studies import Clone, Study, config_of, modification_times

from care_eval.errors import UserError
from care_eval.runner.run import stale_files
from care_eval.stages import generate
from care_eval.stages.record import read_record
from care_eval.store.format1 import shard_json
from care_eval.study import fingerprints

FLAGS = "run --model markov --tasks sotu_prefix --strategy none high_entropy --steps 8 --unmask_temp 0 --seeds 1"
FLAGS += " --samples 6 --prefix_tokens 4 --generate_tokens 12"


def test_a_study_larger_than_a_command_line_is_recorded(tmp_path):
    config = config_of(strategies=["none"], seeds=list(range(3000)))
    record = Study(tmp_path / "plan", strategies=["none"], seeds=list(range(3000))).plan.record
    assert len(record.to_json()) > 2**17
    path = f"results/test/provenance/study-{record.key}.json"
    Clone(tmp_path, config).snakemake(path)
    assert read_record(tmp_path / path) == record


def test_a_job_may_have_any_number_of_cells(tmp_path):
    (shard,) = Study(tmp_path, token_temp=[n / 1000 for n in range(4000)]).plan.shards
    # More than one argument of a command can hold.
    assert len(shard_json(shard)) > 120_000


def test_a_job_keeps_few_files_open(tmp_path, monkeypatch):
    monkeypatch.setattr(generate, "_OPEN_LOCKS", 20)
    study = Study(
        tmp_path, strategies=["none"], steps=[1], token_temp=[n / 100 for n in range(90)], samples=1
    ).prepare()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 40, limits[1]))
    try:
        study.generate()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert study.total("cells_computed") == len(study.samples()) == 90


def test_damaged_products_are_rebuilt_by_one_run_before_they_are_archived(tmp_path, command, jobs_in_process):
    run = [*FLAGS.split(), "--products", "nfe_audit", "--outputs", tmp_path]
    assert command(*run)[0] == 0
    files = [tmp_path / name for name in ("tables/cells.parquet", "tables/nfe_audit.md", "figures/nfe_audit.pdf")]
    whole = [file.read_bytes() for file in files]
    for file, content in zip(files, whole, strict=True):
        file.write_bytes(content[:100])
    status, _, errors = command(*run, "--archive")
    assert (status, [file.read_bytes() for file in files]) == (0, whole)
    assert all(f"{file} is missing or damaged" in errors for file in files)
    assert command("verify", tmp_path / "archive.zip")[0] == 0

    (record,) = tmp_path.glob("provenance/study-*.json")
    record.write_bytes(b"")
    assert command(*run)[0] == 0
    assert [file.read_bytes() for file in files] == whole


def test_a_flipped_bit_is_noticed_whatever_the_files_time(tmp_path):
    study = Study(tmp_path).score()
    assert not list(stale_files(study.jobs, "test"))
    for file in (study.store.samples(study.plan.cells[0]), tmp_path / "tables/cells.tex"):
        stat, content = file.stat(), bytearray(file.read_bytes())
        content[50] ^= 1
        file.write_bytes(content)
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        assert file in [stale.damaged for stale in stale_files(study.jobs, "test")]


def test_a_dry_run_counts_a_damaged_cell_as_missing(tmp_path, command):
    study = Study(tmp_path).generate()
    assert "2 stored, 0 to generate" in command(*FLAGS.split(), "--outputs", tmp_path, "--dry_run")[1]
    study.store.samples(study.plan.cells[0]).write_bytes(b"")
    assert "1 stored, 1 to generate" in command(*FLAGS.split(), "--outputs", tmp_path, "--dry_run")[1]


@pytest.mark.slow
def test_rivals_with_other_grids_take_turns_and_a_dry_run_changes_nothing(tmp_path):
    top, study = {"outputs": "out"}, {"products": ["cells"]}
    clones = [Clone(tmp_path / name, config_of(top, study, steps=[n])) for name, n in (("a", 8), ("b", 4))]
    (tmp_path / "a/out").mkdir()
    (tmp_path / "b/out").symlink_to(tmp_path / "a/out")
    rivals = [subprocess.Popen(clone.command(), cwd=clone.folder, stderr=subprocess.PIPE) for clone in clones]
    errors = b"".join(rival.communicate()[1] for rival in rivals)
    assert [rival.returncode for rival in rivals] == [0, 0], errors.decode()
    assert b"Waiting for another run" in errors

    steps = pd.read_parquet(tmp_path / "a/out/tables/cells.parquet")["steps"].unique().tolist()
    last, before = clones[steps == [4]], modification_times(tmp_path / "a/out")
    last.configure(config_of(top, study, steps=[6]))
    assert "generate_shard" in last.snakemake("--dry-run")
    last.configure(config_of(top, study, steps=steps))
    assert "Nothing to be done" in last.snakemake("--dry-run")
    assert modification_times(tmp_path / "a/out") == before


def test_kill_stops_the_workflow_and_its_jobs(tmp_path):
    flags = FLAGS.replace("--samples 6", "--samples 5000 --batch_size 1").split()
    # As a shell starts a command in the background.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_IGN), "stderr": subprocess.PIPE}
    run = subprocess.Popen([sys.executable, "-m", "care_eval", *flags, "--outputs", tmp_path], **options)
    while not any(tmp_path.glob("store/parts/*/*.parquet")):
        assert run.poll() is None
        time.sleep(0.05)
    family = psutil.Process(run.pid).children(recursive=True)
    run.terminate()
    assert b"Interrupted" in run.communicate()[1]
    assert run.returncode == 130
    assert [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []
    assert not any(tmp_path.glob("store/manifests/generate/**/*.json"))


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock_is_refused_and_no_marker_is_left_to_hang_on(
    tmp_path, monkeypatch, command, number
):
    def flock(*arguments):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", flock)
        status, _, errors = command(*FLAGS.split(), "--outputs", tmp_path)
        assert (status, "has no flock" in errors) == (2, True)
        with pytest.raises(UserError, match="has no flock"):
            Study(tmp_path).prepare()
    assert len(Study(tmp_path).generate().samples()) == 12


def test_the_limit_on_cells_is_no_flag(tmp_path, command):
    many = ["--steps", *range(1, 102), "--seeds", 1000]
    assert command(*FLAGS.split(), *many, "--outputs", tmp_path)[2].startswith("error: 202,000 cells pass the limit")


def test_a_node_without_the_users_cache_does_not_read_the_weights_again(tmp_path, monkeypatch):
    (weights := tmp_path / "model.safetensors").write_bytes(bytes(100))
    monkeypatch.setattr(fingerprints, "_REMEMBERED_FROM_BYTES", 10)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    expected = fingerprints.fingerprint(weights)
    monkeypatch.setattr(fingerprints, "sha256", lambda path: pytest.fail("the weights were read"))
    monkeypatch.setenv(fingerprints.SHARED_MEMO_VARIABLE, str(tmp_path / "shared"))
    assert fingerprints.fingerprint(weights) == expected
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "node"))
    assert fingerprints.fingerprint(weights) == expected
