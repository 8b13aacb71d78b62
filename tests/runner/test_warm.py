"""A forked job must be as a new Python would be, and nothing may outlive the run."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from support.paths import ROOT
from support.studies import Clone, config_of, read_samples

from care_eval.runner.warm import TOPICS, WARM_VARIABLE, warm_process

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="jobs are forked only on Linux"),
    pytest.mark.xdist_group("warm"),
]
WAITS = "import os, time\ntry: print(os.getpid(), flush=True); time.sleep(60)\nfinally: print('cleaned up')"
REPORTS = """
import json, os, sys, tempfile
warm = "torch" in sys.modules
import numpy, torch
found = [sys.argv[2:], sys.stdin.read(), os.getcwd(), os.environ.get("MINE"), tempfile.gettempdir()]
draws = [torch.rand(1).item(), numpy.random.rand()]
print(json.dumps({"warm": warm, "found": [*found, torch.get_num_threads()], "draws": draws}))
"""


def own_scripts(folder):
    for name in ("start.py", "warm.py"):
        shutil.copy(ROOT / "scripts" / name, folder)
    return folder


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    scripts = own_scripts(tmp_path_factory.mktemp("scripts"))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(WARM_VARIABLE)
        with warm_process(scripts) as variables:
            patch.undo()
            yield scripts, variables


def start(warm, source, *arguments, name="generate_shard", variables=None, **options):
    scripts, address = warm
    (scripts / "jobs.py").write_text(source)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command, environment = [sys.executable, scripts / "start.py", "jobs", name, *arguments], address | (variables or {})
    return subprocess.Popen(command, env=os.environ | environment, text=True, **pipes, **options)


def wait_for_end(*processes):
    deadline = time.monotonic() + 30
    for process in processes:
        try:
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, f"{process} lives on"
                time.sleep(0.01)
        except psutil.NoSuchProcess:
            pass


def test_a_fork_has_its_jobs_arguments_input_folder_variables_threads_and_own_random_numbers(warm, tmp_path):
    variables = {"MINE": "é", "TMPDIR": str(tmp_path), "OMP_NUM_THREADS": "2"}
    jobs = [start(warm, REPORTS, "a b", variables=variables, cwd=tmp_path) for _ in range(2)]
    first, second = (json.loads(job.communicate("piped")[0]) for job in jobs)
    cores = min(2, psutil.cpu_count(logical=False))
    assert (first["warm"], first["found"]) == (True, [["a b"], "piped", str(tmp_path), "é", str(tmp_path), cores])
    assert not set(first["draws"]) & set(second["draws"])


@pytest.mark.parametrize(
    ("source", "status", "errors"),
    [
        ("pass", 0, ""),
        ("raise SystemExit(2)", 2, ""),
        ("raise SystemExit('why')", 1, "why\n"),
        ("1 / 0", 1, "ZeroDivisionError: division by zero\n"),
        ("import os; os.kill(os.getpid(), 9)", 137, ""),
        ("import os, sys; os.execv(sys.executable, ['python', '-c', 'raise SystemExit(7)'])", 7, ""),
    ],
)
def test_how_a_job_ended_reaches_the_workflow(warm, source, status, errors):
    job = start(warm, source, name="plain")
    assert job.communicate()[1].endswith(errors)
    assert job.returncode == status


def test_a_file_that_a_plug_in_keeps_open_is_written_and_its_exit_handlers_run(warm, tmp_path):
    source = "import atexit, sys\nsys.kept = open('log', 'w')\natexit.register(sys.kept.write, 'last words')"
    start(warm, source, name="plain", cwd=tmp_path).communicate()
    assert (tmp_path / "log").read_text() == "last words"


def test_a_plug_ins_threads_workers_and_temporary_folders_end_with_its_job(warm):
    source = """
import multiprocessing, sys, tempfile, threading, time
worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60], daemon=True)
worker.start()
sys.kept = tempfile.TemporaryDirectory()
threading.Timer(0.1, print, [worker.pid, sys.kept.name]).start()
"""
    worker, folder = start(warm, source, name="plain").communicate(timeout=30)[0].split()
    assert (psutil.pid_exists(int(worker)), Path(folder).exists()) == (False, False)


def test_after_an_edit_of_the_package_jobs_run_the_new_code(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "src", tmp_path / "src")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "src"))
    with warm_process(own_scripts(tmp_path)) as variables:
        source = "import care_eval.errors; print(hasattr(care_eval.errors, 'NEW'))"
        assert start((tmp_path, variables), source, name="plain").communicate()[0] == "False\n"
        with (tmp_path / "src/care_eval/errors.py").open("a") as file:
            file.write("NEW = 1")
        assert start((tmp_path, variables), source, name="plain").communicate()[0] == "True\n"


LOGS = """
import logging, os, sys
logging.basicConfig(filename=sys.argv[2], format="%(message)s")
logging.warning(text := input())
print(os.getpid())
sys.exit(text == "fail")
"""


def test_tables_share_a_fork_until_one_fails_or_has_other_variables_and_each_has_its_own_log(warm, tmp_path):
    def process_of(text, name="summary", **variables):
        job = start(warm, LOGS, tmp_path / text, name=name, variables=variables)
        process = int(job.communicate(text, timeout=60)[0])
        assert job.returncode == (text == "fail")
        return process

    first, failing, after = (process_of(text) for text in ("first", "fail", "after"))
    other = process_of("other", MINE="1")
    assert first == failing != after != other != process_of("generation", "plain", MINE="1")
    assert [file.read_text() for file in tmp_path.iterdir()] == [f"{file.name}\n" for file in tmp_path.iterdir()]
    wait_for_end(*(psutil.Process(each) for each in (first, after) if psutil.pid_exists(each)))


def test_a_table_does_not_wait_for_a_fork_that_is_busy(warm):
    busy = start(warm, WAITS, name="summary")
    fork = int(busy.stdout.readline())
    assert int(start(warm, "import os; print(os.getpid())", name="summary").communicate(timeout=30)[0]) != fork
    busy.kill()
    busy.communicate()


@pytest.mark.parametrize("name", ["plain", "summary"])
@pytest.mark.parametrize(("number", "rest"), [(signal.SIGINT, "cleaned up\n"), (signal.SIGKILL, "")])
def test_a_signal_for_the_job_reaches_its_fork(warm, number, rest, name):
    job = start(warm, WAITS, name=name)
    fork = psutil.Process(int(job.stdout.readline()))
    assert fork.pid != job.pid
    job.send_signal(number)
    assert (job.communicate()[0], job.returncode != 0) == (rest, True)
    wait_for_end(fork)


def test_without_its_warm_process_a_job_runs_all_the_same(warm, tmp_path):
    job = start(warm, "import os; print(os.getpid(), input())", variables={WARM_VARIABLE: str(tmp_path / "gone")})
    assert job.communicate("piped")[0] == f"{job.pid} piped\n"


@pytest.mark.parametrize("ending", ["ends", "is killed"])
def test_nothing_outlives_a_run_that(tmp_path, ending):
    holder = "import pathlib, sys\nfrom care_eval.runner.warm import *\n"
    holder += "with warm_process(pathlib.Path.cwd()) as found: print(found[WARM_VARIABLE], flush=True); input()"
    pipes, alone = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}, os.environ | {WARM_VARIABLE: ""}
    with subprocess.Popen(
        [sys.executable, "-c", holder], cwd=own_scripts(tmp_path), env=alone, text=True, **pipes
    ) as run:
        address = run.stdout.readline().strip()
        # This leaves a fork that waits for another table.
        start((tmp_path, {WARM_VARIABLE: address}), "pass", name="summary").communicate()
        job = start((tmp_path, {WARM_VARIABLE: address}), WAITS, name="plain")
        fork, family = int(job.stdout.readline()), psutil.Process(run.pid).children(recursive=True)
        assert fork in [process.pid for process in family]
        assert Path(address).parent.stat().st_mode & 0o077 == 0
        run.kill() if ending == "is killed" else run.communicate("\n")
    wait_for_end(*family)
    job.communicate()
    assert (job.returncode, Path(address).parent.exists()) == (137, False)


def test_on_a_machine_with_a_gpu_jobs_that_may_use_it_are_not_forked(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with warm_process(own_scripts(tmp_path)) as variables:
        for name, forked in (("generate_shard", False), ("score_shard", False), ("record", True)):
            job = start((tmp_path, variables), "import os; print(os.getpid())", name=name)
            assert (int(job.communicate()[0]) != job.pid) == forked


def test_all_topics_load_and_leave_no_thread_and_no_question_to_a_gpus_driver():
    check = f"""
import gc, threading, torch
gc.disable()
def asked(*_): raise SystemExit("asked for a GPU")
torch.cuda.is_available = torch.cuda.device_count = torch.cuda._lazy_init = asked
from care_eval.runner import warm as topics
topics.suppress = lambda *_: __import__("contextlib").nullcontext()
for topic in {list(TOPICS)}: topics.preload(topic)
assert threading.active_count() == 1
"""
    done = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_forked_jobs_and_new_pythons_write_the_same_samples_tables_and_figures(tmp_path):
    results = []
    for setting in ("", "off"):
        (folder := tmp_path / (setting or "on")).mkdir()
        clone = Clone(folder, config_of(None, {"products": ["pareto"]}, samples=24))
        clone.snakemake(env=os.environ | {WARM_VARIABLE: setting})
        cells = pd.read_parquet(folder / "results/test/tables/cells.parquet")
        results.append(
            (read_samples(folder / "results/store"), cells, (folder / "figures/test/pareto.pdf").read_bytes())
        )
        for stage in ("generate", "score"):
            used = pd.read_csv(next((folder / "logs" / stage).rglob("*.benchmark.tsv")), sep="\t").iloc[0]
            # The process that asks for a fork takes a tenth of this.
            assert used["max_rss"] > 100
            assert used["cpu_time"] > 0
    for warm, cold in zip(*(each[:2] for each in results), strict=True):
        pd.testing.assert_frame_equal(warm, cold)
    assert results[0][2] == results[1][2]
