"""What the workflow asks Slurm, besides what Snakemake's executor does, and how it spells a request for GPUs."""

import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from care_eval.errors import UserError

_SECONDS_TO_ANSWER, _SECONDS_FOR_A_CHECK = 120, 30
_LONGEST_PAUSE = 60
_GPU_GRES = re.compile(r"gpu(?::(?!\d+$)(?P<type>[^:]+))?(?::(?P<count>\d+))?")
# The plugin refuses any other type, such as a100-80gb.
_PLAIN_TYPE = re.compile(r"[\w.]*", re.ASCII)
# Slurm's other spelling of --gres=gpu:…, whose value the plugin leaves to Slurm.
_PER_NODE = "--gpus-per-node"


class SlurmJob(NamedTuple):
    id: str
    state: str
    #: Why it waits, and when Slurm expects it to start, which is N/A if it cannot tell.
    reason: str
    start: str
    #: Snakemake's, as in rule_RULE_wildcards_STEM, with _ for each slash of the stem.
    comment: str

    @property
    def has_node(self) -> bool:
        return self.state in ("RUNNING", "CONFIGURING", "COMPLETING")


def own_jobs(folder: Path, states: str | None = None, seconds: float = _SECONDS_TO_ANSWER) -> dict[str, SlurmJob]:
    """By id, the jobs that a workflow in `folder` has submitted; by default the unfinished ones."""
    flags = "--me", "--all", "--format=%i|%T|%r|%S|%k|%Z", *([f"--states={states}"] if states else [])
    rows = (row for line in _ask("squeue", *flags, seconds=seconds) if len(row := line.split("|", 5)) == 6)
    jobs = (SlurmJob(*fields) for *fields, place in rows if Path(place).resolve() == folder.resolve())
    return {job.id: job for job in jobs if job.comment.startswith("rule_")}


def wait_for_earlier_jobs(folder: Path, stems: Collection[str] | None = None) -> None:
    """Jobs outlive a workflow whose login was lost. They keep their place in the queue, and are not sent again."""
    names, pause = tuple(stem.rpartition("/")[2] for stem in stems or ()), 1.0
    while ids := [id for id, job in own_jobs(folder).items() if stems is None or job.comment.endswith(names)]:
        if pause == 1:
            notice = f"Waiting for {len(ids)} jobs that an earlier run left in the queue, and then going on."
            print(notice, f"To give them up: scancel {' '.join(ids)}", file=sys.stderr, flush=True)
        time.sleep(pause)
        pause = min(_LONGEST_PAUSE, pause * 1.2)


def requeue_preempted(folder: Path, seconds_between: float) -> None:
    """It goes on in a thread. Where pre-emption cancels jobs, the executor would wait for them without end."""

    def keep_requeueing(earlier: Collection[str]) -> None:
        while True:
            time.sleep(seconds_between)
            with suppress(UserError):
                for id in own_jobs(folder, "PREEMPTED").keys() - {*earlier}:
                    subprocess.run(["scontrol", "requeue", id], capture_output=True, check=False)

    threading.Thread(target=keep_requeueing, args=[own_jobs(folder, "PREEMPTED")], daemon=True).start()


@cache
def time_limit(partitions: str | None) -> int | None:
    """The minutes that these partitions allow, or the default one. A job that asked for more would never start."""
    with suppress(UserError):
        limits = []
        for name, _, limit in (line.partition("|") for line in _ask("sinfo", "--all", "--format=%P|%l")):
            if name.rstrip("*") in partitions.split(",") if partitions else name.endswith("*"):
                if not (found := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit.strip())):
                    return None
                days, hours, minutes = (int(part or 0) for part in found.groups())
                limits.append((days * 24 + hours) * 60 + minutes)
        return max(limits, default=None)
    return None


def shows_no_gpu() -> bool:
    """If Slurm does not answer, submitting will say so."""
    with suppress(UserError):
        resources = "".join(_ask("sinfo", "--all", "--format=%G", seconds=_SECONDS_FOR_A_CHECK))
        return bool(resources) and "gpu" not in resources
    return False


def _ask(program: str, *arguments: str, seconds: float = _SECONDS_TO_ANSWER) -> list[str]:
    """The lines of its answer. There are none on a machine without Slurm."""
    if shutil.which(program) is None:
        return []
    # With variables such as SQUEUE_PARTITION, a user's own defaults would hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(f"{program.upper()}_")}
    try:
        command = [program, "--noheader", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds, env=environment)
    except subprocess.TimeoutExpired:
        raise UserError(f"{program} gave no answer in {seconds} s. Run again when Slurm is back.") from None
    if done.returncode:
        raise UserError(f"{program} failed: {' '.join(done.stderr.split())}. Run again when Slurm is back.")
    return done.stdout.splitlines()


def slurm_request(given: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """`given` has resources and their values, of which the later ones count.

    GPUs are asked for once, since Slurm refuses a typed and an untyped request together.
    """
    latest: dict[str, Any] = {}
    for name, value in given:
        latest.pop(name, None)
        latest[name] = value
    request = {name: value for name, value in latest.items() if value is not None}

    entries = [entry.strip() for entry in str(request.get("gres", "")).split(",") if entry.strip()]
    in_gres = next(filter(None, map(_GPU_GRES.fullmatch, entries)), None)
    types = {"gpu_model": request.get("gpu_model"), "gres": in_gres and in_gres["type"]}
    gpu_type = next((str(types[name]) for name in reversed(request) if types.get(name)), "")
    other_gres = [entry for entry in entries if not _GPU_GRES.fullmatch(entry)]
    count = request.get("gpu", 1 if in_gres or gpu_type else 0)
    if count and in_gres and in_gres["count"]:
        count = int(in_gres["count"])

    for name in ("gpu", "gpu_model", "gres"):
        request.pop(name, None)
    if other_gres:
        request["gres"] = ",".join(other_gres)
    if not count:
        return request | {"gpu": 0} if "gpu" in latest else request
    gpus = f"{gpu_type}:{count}".lstrip(":")
    # Nor does the plugin take a list in gres.
    if not _PLAIN_TYPE.fullmatch(gpu_type) or (in_gres and other_gres):
        return request | {"slurm_extra": f"{request.get('slurm_extra', '')} {_PER_NODE}={gpus}".lstrip()}
    if in_gres:
        return request | {"gres": f"gpu:{gpus}"}
    return request | {"gpu": count} | ({"gpu_model": gpu_type} if gpu_type else {})


def asks_for_gpu(request: Mapping[str, Any]) -> bool:
    in_gres = _GPU_GRES.fullmatch(request.get("gres") or "")
    return bool(request.get("gpu") or in_gres or _PER_NODE in (request.get("slurm_extra") or ""))
