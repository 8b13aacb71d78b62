"""A workflow that stops with the command that started it, whether by Ctrl-C or by `kill`."""

import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

# After Ctrl-C the workflow has had the signal already, and a second would cut short its cancelling of Slurm jobs.
_SECONDS_TO_STOP = 30


class _Terminated(KeyboardInterrupt):
    pass


@contextmanager
def stoppable(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], output: IO[str]
) -> Iterator["subprocess.Popen[bytes]"]:
    def terminate(*_: object) -> None:
        raise _Terminated

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # A shell starts background commands with SIGINT ignored, and the workflow would inherit that.
            for number, handler in ((signal.SIGTERM, terminate), (signal.SIGINT, signal.default_int_handler)):
                stack.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        workflow = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        try:
            yield workflow
        except BaseException as error:
            with suppress(subprocess.TimeoutExpired):
                workflow.wait(_SECONDS_TO_STOP if type(error) is KeyboardInterrupt else 0)
            while workflow.poll() is None:
                _interrupt(workflow)
            raise


def _interrupt(workflow: "subprocess.Popen[bytes]") -> None:
    """As a terminal would: the workflow first, so that it takes no job's end for a failure."""
    with suppress(psutil.NoSuchProcess):
        family = [first := psutil.Process(workflow.pid), *first.children(recursive=True)]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        workflow.wait(_SECONDS_TO_STOP)
