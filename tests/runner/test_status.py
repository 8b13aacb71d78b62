import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
import yaml
from support.own import unloaded
from support.paths import ROOT
from support.plugins import STRATEGIES, save_strategies
from support.studies import Study, modification_times

from care_eval import events
from care_eval.events import Journal, read_journal
from care_eval.planning.jobs import Jobs
from care_eval.runner.forecast import forecast
from care_eval.runner.last_run import last_run, workflow_journal
from care_eval.runner.status import StudyStatus
from care_eval.stages import batches, generate
from care_eval.stages.failures import CellsFailed
from care_eval.stages.job import journal_file, save_cause
from care_eval.stages.report.summarize import summarize
from care_eval.stages.score import score_shard
from care_eval.store.locks import locked

HOLDER = """
import sys
from pathlib import Path
from care_eval.events import Journal
with Journal(Path(sys.argv[1]), config=sys.argv[2], folder=".", command=["snakemake", "my study"], typed_in="/a b"):
    with Journal(Path(sys.argv[3])):
        print(flush=True)
        sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def status(command):
    """What the command prints, with single spaces."""

    def ask():
        code, printed, errors = command("status", "--outputs", "out")
        assert (code, errors) == (0, "")
        return re.sub(" +", " ", printed)

    return ask


@pytest.fixture
def alive():
    with ExitStack() as stack:
        yield stack


def study_in(folder, top=None, **grid):
    return Study(folder / "out", top, {"products": ["cells"]}, **grid)


def run_of(study, on_cluster=False):
    return workflow_journal(study.jobs, "test", on_cluster, None)


def log_of(study, job, stage="generate"):
    return study.layout.logs / stage / f"{job.stem}.log"


def at_work(study, job, alive, done, total, seconds, loading=0):
    """The journal of a job that has just reported its progress."""
    journal = alive.enter_context(Journal(journal_file(log_of(study, job))))
    journal.note(started=time.time() - seconds - loading, done=done, total=total, seconds=seconds, at=time.time())


def forecast_of(study):
    return forecast(StudyStatus(last_run(study.layout, "test")))


def test_it_counts_cells_and_saved_samples_up_to_the_end_and_changes_nothing(tmp_path, status, monkeypatch):
    study, decode, seen = study_in(tmp_path, seeds=[1, 2]).prepare(), batches.ShardRun._decode, []
    first, second = study.plan.shards

    def decode_and_look(*arguments):
        decode(*arguments)
        before = modification_times(tmp_path)
        seen.append(status())
        assert modification_times(tmp_path) == before

    with run_of(study), locked(study.layout.study_lock("test"), "the study"):
        study.generate_one(first)
        with Journal(journal_file(log_of(study, second))), monkeypatch.context() as patch:
            patch.setattr(batches.ShardRun, "_decode", decode_and_look)
            study.generate_one(second, batch_size=4)
    for text, samples in zip(seen, (16, 20, 22, 24), strict=True):
        assert text.startswith("out: running.") and "To go on" not in text
        assert f"generate 2 of 4 cells, {samples} of 24 samples 1" in text
        assert "Running:\n generate markov/sotu_prefix/" in text
    assert "out: not running, and not finished" in status() and "score 0 of 4 cells" in status()
    summarize(study.score().layout, study.record)
    assert status().startswith("out: finished.\n") and "score 4 of 4 cells" in status()
    shutil.rmtree(study.store.root / "scores")
    assert "the store lacks cells" in status()


def test_after_a_kill_nothing_runs_and_it_says_how_to_go_on(tmp_path, status):
    study = study_in(tmp_path)
    paths = study.layout.journal("test", "workflow"), journal_file(log_of(study, study.plan.shards[0]))
    command = [sys.executable, "-c", HOLDER, paths[0], study.jobs.config_of("test"), paths[1]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert "out: running" in status() and "0% by measured speed, and 100% by the plan's" in status()
        holder.kill()
    text = status()
    assert "out: not running" in text and "Running" not in text and "It ends" not in text and "Failed" not in text
    assert text.endswith("run again:\n cd '/a b' && snakemake 'my study'\n")


def test_a_run_on_another_host_is_not_called_dead_for_want_of_its_lock(tmp_path, status, monkeypatch):
    study = study_in(tmp_path)
    with run_of(study):
        unended = (path := study.layout.journal("test", "workflow")).read_text()
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    assert "out: not running" in status()
    path.write_text(unended)
    assert re.match("out: unknown. Its last run began on .* Ask there", status())


def test_a_copy_does_not_get_the_command_of_its_original(tmp_path, status, command):
    with run_of(study_in(tmp_path)):
        pass
    shutil.copytree("out", "copy")
    assert "run again" in status() and "run again" not in command("status", "--outputs", "copy")[1]


def test_a_clones_study_may_have_been_edited_or_removed_since_its_run(tmp_path, command):
    grid = {"models": ["markov"], "tasks": ["sotu_prefix"], "strategies": ["none"], "steps": [4]}
    studies = {name: {"grids": [grid]} for name in ("edited", "kept", "older", "removed")}
    jobs = Jobs.despite_mistakes({"studies": studies})
    for name in studies:
        with workflow_journal(jobs, name, False, None):
            pass
    jobs.layout.journal("older", "workflow").unlink()
    today = {"edited": {"grids": [grid | {"steps": [4, 8]}]}, "kept": studies["kept"]}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"studies": today}))
    edited, kept, older, removed = command("status")[1].split("\n\n\n")
    assert ["not as config.yaml has it now" in text for text in (edited, kept, removed)] == [True, False, True]
    assert "0 of 3 cells" in kept and older.startswith("results/older: unknown. config.yaml has no study")


def test_a_finished_study_stays_so_when_another_of_its_run_fails(tmp_path, status):
    study = study_in(tmp_path, nfe=[1]).score()
    summarize(study.layout, study.record)
    with run_of(study) as journal:
        journal.note(rules=["cells"], tabulates=["other"], error="The other failed.")
    assert status().startswith("out: finished.") and "this error:\n The other failed." in status()
    assert "generate 3 of 3 cells, 18 of 18 samples\nscore 3 of 3 cells" in status() and "cannot be met: 1." in status()
    with run_of(study) as journal:
        journal.note(started=time.time() + 1, tabulates=["test"])
    assert "not finished" in status()


def test_a_jobs_progress_covers_all_of_its_rounds_and_a_strategy_that_ends_early(tmp_path, monkeypatch):
    monkeypatch.setattr(generate, "_OPEN_LOCKS", 1)
    monkeypatch.setattr(events, "_SECONDS_BETWEEN_EVENTS", 0)
    study = study_in(tmp_path, strategies=["none", "threshold:tau=0.001"]).prepare()
    with Journal(path := tmp_path / "journal"):
        study.generate()
    first, *_, last = ((line["done"], line["total"]) for line in read_journal(path).lines if "done" in line)
    # Each cell has 6 samples at 8 steps.
    assert (first, last) == ((6, 96), (48, 48))


def test_the_end_follows_from_the_measured_speed_of_jobs_with_the_same_model(tmp_path, status, alive):
    study = study_in(tmp_path, seeds=[1, 2, 3, 4, 5])
    journal = alive.enter_context(run_of(study))
    # Each job has 2 cells of 6 samples at 8 steps. The second had half of those stored when it began.
    at_work(study, study.plan.shards[0], alive, done=24, total=96, seconds=900, loading=600)
    at_work(study, study.plan.shards[1], alive, done=32, total=48, seconds=1200, loading=600)
    assert "25%, about 45 min left" in status() and 0 < forecast_of(study).measured < 1
    journal.note(rules=["generate_shard"])
    found = forecast_of(study)
    # Three jobs of 600 + 3,600 s follow those that have 2,700 and 600 s left.
    assert (found.seconds, found.at_a_time, found.measured) == (pytest.approx(9000, abs=5), 2, 1)
    assert "It ends in about 2.5 hours" in status() and "That is 100% by measured speed, and 0%" in status()


def test_the_pieces_of_a_split_job_share_what_is_left(tmp_path, alive):
    study = study_in(tmp_path, {"resources": {"max_runtime_minutes": 60, "tokens_per_second": 0.004}})
    *pieces, _ = study.jobs.generation("test")
    assert len(pieces) == 3
    alive.enter_context(run_of(study)).note(rules=["generate_shard"])
    at_work(study, pieces[0], alive, done=8, total=32, seconds=100)
    assert forecast_of(study).seconds == pytest.approx(300 + 2 * 400, abs=5)


def test_jobs_that_ended_without_a_failed_cell_are_not_waiting_for_this_run(tmp_path, status, alive, monkeypatch):
    study = study_in(tmp_path, {"resources": {"max_runtime_minutes": 60, "tokens_per_second": 0.004}}).prepare()
    (first, *others), decode = study.jobs.generation("test"), batches.ShardRun._decode
    alive.enter_context(run_of(study)).note(started=time.time() - 1)
    with monkeypatch.context() as patch:
        patch.setattr(
            batches.ShardRun, "_decode", lambda *given: 1 / 0 if given[1].cell.strategy.remasks else decode(*given)
        )
        study.generate_one(first)
    assert "generate 0 of 2 cells, 2 of 12 samples" in status()
    with pytest.raises(CellsFailed):
        for job in others:
            study.generate_one(job)
    score_shard(study.layout, job := study.plan.score_shards[0], study.store.manifest("score", job.stem))
    assert "generate 1 of 2 cells, 10 of 12 samples" in status() and "No generation or scoring is left" in status()
    assert status().count("- high_entropy on markov") == 1


def test_failures_have_their_cause_and_log_while_the_run_goes_on(tmp_path, status, alive, monkeypatch):
    study, decode = study_in(tmp_path, seeds=[1, 2, 3, 4]).prepare(), batches.ShardRun._decode
    partial, mistaken, killed, earlier = study.plan.shards
    monkeypatch.setattr(
        batches.ShardRun, "_decode", lambda *given: 1 / 0 if given[1].cell.strategy.remasks else decode(*given)
    )
    log_of(study, earlier).parent.mkdir(parents=True)
    save_cause(log_of(study, earlier), "Of an earlier run.")
    os.utime(log_of(study, earlier).with_suffix(".error"), (1, 1))
    alive.enter_context(run_of(study))
    with Journal(journal_file(log_of(study, partial))):
        with pytest.raises(CellsFailed):
            study.generate_one(partial)
        during = status()
    save_cause(log_of(study, mistaken), "No \x1b[2Jroom.")
    journal_file(log_of(study, killed)).write_text(json.dumps({"started": time.time()}) + '\n{"do')
    after = status()
    study.store.manifest("generate", partial.stem).unlink()
    for text in (during, after, status()):
        assert "ZeroDivisionError: division by zero\n - high_entropy on markov" in text
        assert f"seed 1\n Log: out/logs/generate/{partial.stem}.log" in text
    assert f"No \\x1b[2Jroom.\n Log: out/logs/generate/{mistaken.stem}.log" in after
    assert re.search(f"it was killed.*\n Log: out/logs/generate/{killed.stem}.log", after)
    assert "earlier run" not in after
    alive.close()
    assert "out: ended with failures" in status() and "mend the cause" in status()


@pytest.fixture
def squeue(tmp_path, monkeypatch):
    """Sets the queue of an squeue that knows the flags and fields of Slurm's manual, and hides jobs as that does."""
    program = tmp_path / "bin/squeue"
    program.parent.mkdir()
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("SQUEUE_PARTITION", "another")

    def holding(*jobs, fails=False):
        program.write_text(
            f"""#!{sys.executable} -IS
import os, re, sys
if {fails}: sys.exit("slurm_load_jobs error: Unable to contact slurm controller")
*flags, form = sys.argv[1:]
assert sorted(flags) == ["--all", "--me", "--noheader"]
for job in [] if "SQUEUE_PARTITION" in os.environ else {jobs!r}:
    print(re.sub("%(.)", lambda field: job[field[1]], form.removeprefix("--format=")))
"""
        )
        program.chmod(0o755)

    return holding


def slurm_job(number, stem, folder, state="PENDING", reason="Priority", start="N/A", rule="generate_shard"):
    comment = f"rule_{rule}_wildcards_{stem.replace('/', '_')}"
    return {"i": str(number), "T": state, "r": reason, "S": start, "k": comment, "Z": str(folder)}


def test_slurms_jobs_are_running_or_queued_also_once_the_workflow_is_gone(tmp_path, status, alive, squeue):
    study = study_in(tmp_path, seeds=[1, 2, 3, 4])
    stems = [job.stem for job in study.plan.shards]
    alive.enter_context(run_of(study, on_cluster=True))
    squeue(slurm_job(9, "test/0a-0b", tmp_path, rule="canary_job"))
    assert "Queued:\n canary test/0a: Slurm job 9" in status() and "Its end is unknown" in status()
    squeue(
        slurm_job(11, stems[0], tmp_path, "RUNNING", "None", "2030-01-01T09:00:00"),
        slurm_job(12, stems[1], tmp_path, start="2030-01-02T10:00:00"),
        slurm_job(13, stems[2], tmp_path, reason="ReqNodeNotAvail, UnavailableNodes:n[1-2]"),
        slurm_job(14, stems[3], tmp_path / "another|clone"),
    )
    text = status()
    assert "generate 0 of 8 cells, 0 of 48 samples 1 2 1" in text and "Slurm job 14" not in text
    assert re.search("Running:\n generate .*seed1: Slurm job 11\n", text)
    assert "Slurm job 12, pending (Priority), Slurm expects it to start at 2030-01-02T10:00:00" in text
    assert "Slurm job 13, pending (ReqNodeNotAvail, UnavailableNodes:n[1-2]), start unknown" in text
    alive.close()
    assert "its workflow is gone, but the jobs below go on" in status() and "To go on" in status()
    squeue(fails=True)
    assert "Unable to contact slurm controller" in status() and "0 of 8 cells" in status()


def test_a_plugin_counts_as_changed_where_a_new_run_would_not_find_its_cells(tmp_path, status):
    file = save_strategies(tmp_path)
    study = study_in(tmp_path, {"plugins": [str(file)]}, strategies=["unsure"])
    with run_of(study):
        study.generate()
    file.write_text(f"# A comment.\n{STRATEGIES}")
    assert "plug-in" not in status()
    file.write_text(f"{STRATEGIES}\nraise SystemExit('It must not be run.')")
    assert f"The plug-in unsure in {file.name} has changed since its results" in status()
    file.unlink()
    assert status().count("cannot be checked") == 1 and "generate 1 of 1 cells" in status()


def test_so_do_a_task_and_a_metric_each_by_itself(tmp_path, status):
    manual = (ROOT / "docs/own-tasks.md").read_text()
    file = tmp_path / "own.py"
    file.write_text("\n".join(re.findall("```python\n(.*?)```", manual, re.DOTALL)))
    with run_of(unloaded(tmp_path, "backwards", [{"word": "sun"}], top={"plugins": [str(file)]})):
        assert "plug-in" not in status()
        file.write_text(file.read_text().replace("answer.lower()", "answer"))
        assert re.findall(r"The plug-in (\S+) in own.py has changed since this run", status()) == ["plugin:backwards"]


def test_a_folder_without_a_run_is_a_clear_error(tmp_path, command):
    for flags in ((), ("--outputs", "nowhere")):
        code, _, errors = command("status", *flags)
        assert code == 2 and "No run has begun" in errors
    assert not any(tmp_path.iterdir())


def test_it_imports_nothing_heavy():
    heavy = "{'torch', 'pandas', 'snakemake', 'transformers'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", f"import sys, care_eval.cli.status_command; assert not {heavy}"], check=True)
