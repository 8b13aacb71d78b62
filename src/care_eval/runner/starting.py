"""Starting the warm process for as long as a run lasts."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from care_eval.study.keys import digest

#: Names the socket on which scripts/start.py asks for a fork. With "off", every job starts a Python of its own.
WARM_VARIABLE = "CARE_EVAL_WARM"
_OFF = "off"
_THREADS = [f"{library}_NUM_THREADS" for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")]
# The starts of the names of variables that decide what an import does.
_READ_BY_IMPORTS = ("PYTHON", "HF_", "CUDA_", "SLURM_", "MPL", "XDG_", "HOME", "PATH")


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
