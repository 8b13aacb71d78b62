"""Starting the warm process for as long as a run lasts, and what it imports.

A job imports whatever else it needs, so an omission here only costs time.
"""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from care_eval.deferred import Function, deferred_imports
from care_eval.planning.products import PRODUCTS
from care_eval.planning.registry import builtin_models
from care_eval.study.keys import digest
from care_eval.study.shards import ScoreShard, Shard

with deferred_imports():
    from care_eval.metrics.mauve_score import import_without_networks
    from care_eval.report import pages
    from care_eval.store.files import library_versions

#: Names the socket on which scripts/start.py asks for a fork. With "off", every job starts a Python of its own.
WARM_VARIABLE = "CARE_EVAL_WARM"
_OFF = "off"
_THREADS = [f"{library}_NUM_THREADS" for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")]
# Variables whose names start so decide what an import does.
_READ_BY_IMPORTS = ("PYTHON", "HF_", "CUDA_", "SLURM_", "MPL", "XDG_", "HOME", "PATH")

NETWORKS = "networks"
#: Rules whose jobs may use a GPU. A fork could not, once any library had asked the driver for one.
ON_DEVICE = ("generate_shard", "time_cells", "score_shard", "canary_job")
#: Rules whose jobs are short and run no plug-in, so that one process may take several in turn.
REPORTING = ("cells", "table", "figure", "figure_data", "workflow_figure", "summary")


def _modules_behind(kind: str) -> list[str]:
    return [module for product in PRODUCTS if product.kind == kind for module in product.modules]


#: The modules to import and the functions to call, in the order of the pipeline. All but NETWORKS are named as rules.
TOPICS: dict[str, list[str | Function]] = {
    "record": ["care_eval.stages.record", "care_eval.runner.canary", library_versions, builtin_models],
    NETWORKS: ["care_eval.models.checkpoint", "care_eval.metrics.networks", "transformers.modeling_utils"],
    "prompts": ["care_eval.stages.prepare", "pyarrow.pandas_compat", "pandas"],
    "generate_shard": ["care_eval.stages.generate", "pyarrow.pandas_compat", "pandas"],
    "score_shard": [
        "care_eval.stages.score",
        "care_eval.protocols.prefix.scorer",
        import_without_networks,
    ],
    "cells": ["care_eval.stages.report.tabulate", "pyarrow.pandas_compat"],
    "table": ["care_eval.stages.report.tabulate", "care_eval.stages.report.stored_texts", *_modules_behind("table")],
    "figure": ["care_eval.stages.report.draw", *_modules_behind("figure"), pages.rehearse],
}


def topics_of(rules: Iterable[str], work: Iterable[Shard | ScoreShard]) -> list[str]:
    """What these rules need, with `work` to be done on this machine."""
    has_weights = any(job.prompts.model.source if isinstance(job, Shard) else job.scoring.networks for job in work)
    return [*rules, NETWORKS] if has_weights else list(rules)


def preload(topic: str) -> None:
    for name in TOPICS[topic]:
        # The job will meet the same fault, and report it.
        with suppress(Exception):
            if isinstance(name, str):
                import_module(name)
            else:
                name()


@contextmanager
def warm_process(scripts: Path, expected: Iterable[str] = (), folder: Path | None = None) -> Iterator[dict[str, str]]:
    """Yields the variables by which jobs find it. It imports the `expected` topics while no job is asking.

    One that an outer command started serves this run too, if its imports met the same environment.
    """
    # macOS's libraries do not survive a fork.
    address = os.environ.get(WARM_VARIABLE, "") if sys.platform == "linux" else _OFF
    with ExitStack() as stack:
        if address != _OFF and not is_usable(address):
            address = _OFF
            # A temporary folder may be full, or too deep for a socket's path. Jobs are then only slower.
            with suppress(OSError):
                address = _start(stack, scripts, folder)
        if address != _OFF:
            with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
                connection.connect(address)
                connection.sendall(json.dumps({"expected": list(expected)}).encode() + b"\n")
        yield {WARM_VARIABLE: address}


def is_usable(address: str) -> bool:
    return Path(address).name == _socket_name() and Path(address).exists()


def _socket_name() -> str:
    return digest(sorted(item for item in os.environ.items() if item[0].startswith(_READ_BY_IMPORTS)))


def _start(stack: ExitStack, scripts: Path, folder: Path | None) -> str:
    # Only its owner can enter this folder, and so ask for a job.
    private = stack.enter_context(TemporaryDirectory(prefix="care-eval-", ignore_cleanup_errors=True))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := str(Path(private, _socket_name())))
        listener.listen()
        process = subprocess.Popen(
            [sys.executable, scripts / "start.py", "warm", str(listener.fileno())],
            cwd=folder,
            # No pool of threads survives a fork.
            env=os.environ | dict.fromkeys(_THREADS, "1") | {WARM_VARIABLE: _OFF},
            pass_fds=[listener.fileno()],
            # The pipe closes when this process ends, however it ends.
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    stack.enter_context(process)
    stack.callback(process.terminate)
    return address
