"""The warm process: it forks a keeper for each request, and the keeper forks the job and reports how it ended.

A request is a line of JSON with the asker's three standard streams. The answers are the job's process id, which the
asker confirms with a byte, and its exit status. A request that gets no answer is for the asker to run itself.
"""

import atexit
import gc
import io
import json
import logging
import multiprocessing.util
import os
import runpy
import select
import shutil
import signal
import socket
import sys
import tempfile
import threading
import traceback
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil
from threadpoolctl import threadpool_limits

from care_eval.planning.demand import local_gpus
from care_eval.runner.warm import NETWORKS, ON_DEVICE, TOPICS, WARM_VARIABLE, preload
from care_eval.study.layout import PACKAGE

# Any other variable was set by a library, for its own use.
_STARTED_WITH = frozenset(os.environ)


class WarmProcess:
    def __init__(self, listener: socket.socket) -> None:
        self._listener, self._keepers = listener, set[int]()
        self._code = _edit_times()
        self._refused = {NETWORKS, *ON_DEVICE} if local_gpus() else set()
        self._unloaded, self._expected = [topic for topic in TOPICS if topic not in self._refused], set[str]()

    def serve(self) -> NoReturn:
        """Answers requests until SIGTERM, or the end of standard input."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, self._stop)
        while True:
            due = [topic for topic in self._unloaded if topic in self._expected]
            ready = select.select([self._listener, sys.stdin], [], [], 0 if due else None)[0]
            self._keepers = {keeper for keeper in self._keepers if not os.waitpid(keeper, os.WNOHANG)[0]}
            if sys.stdin in ready:
                self._stop()
            if not ready:
                self._load_through(due[0])
                continue
            with self._listener.accept()[0] as asker, suppress(OSError, ValueError):
                self._answer(asker)

    def _load_through(self, last: str) -> None:
        order = list(TOPICS)
        for topic in order[: order.index(last) + 1] if last in order else ():
            if topic in self._unloaded and (topic == last or topic in self._expected):
                self._unloaded.remove(topic)
                gc.disable()
                preload(topic)
                # Or each job's collector would walk all of it, and so copy its pages.
                gc.freeze()
                gc.enable()

    def _answer(self, asker: socket.socket) -> None:
        first, streams, *_ = socket.recv_fds(asker, 1, 3)
        try:
            with asker.makefile("rb") as rest:
                request = json.loads(first + rest.readline())
            self._expected.update(request.get("expected", ()))
            # A script's first argument is the job's rule.
            rule = request["argv"][1] if "script" in request else None
            # After an edit a fork would run the old code, and its output would pass for the new one's.
            if rule and rule not in self._refused and _edit_times() == self._code:
                self._load_through(rule)
                if not (keeper := os.fork()):
                    self._listener.close()
                    _keep(asker, request, streams)
                self._keepers.add(keeper)
        finally:
            for stream in streams:
                os.close(stream)

    def _stop(self, *_: object) -> NoReturn:
        for keeper in self._keepers:
            with suppress(OSError):
                os.kill(keeper, signal.SIGTERM)
                os.waitpid(keeper, 0)
        shutil.rmtree(Path(self._listener.getsockname()).parent, ignore_errors=True)
        os._exit(0)


def _edit_times() -> dict[Path, int]:
    return {file: file.stat().st_mtime_ns for file in PACKAGE.rglob("*.py")}


def _keep(asker: socket.socket, request: dict[str, Any], streams: list[int]) -> NoReturn:
    """The job dies with its asker and with the warm process."""
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if not (job := os.fork()):
            asker.sendall(b"%d\n" % os.getpid())
            if not asker.recv(1):
                os._exit(1)
            asker.close()
            _run(request, streams)

        def kill_when_abandoned() -> None:
            hang_up = select.poll()
            hang_up.register(asker, select.POLLHUP)
            hang_up.poll()
            os.kill(job, signal.SIGKILL)

        signal.signal(signal.SIGTERM, lambda *_: os.kill(job, signal.SIGKILL))
        threading.Thread(target=kill_when_abandoned, daemon=True).start()
        status = os.waitstatus_to_exitcode(os.waitpid(job, 0)[1])
        asker.sendall(b"%d\n" % (status if status >= 0 else 128 - status))
    finally:
        os._exit(0)


def _run(request: dict[str, Any], streams: list[int]) -> NoReturn:
    """Runs the script as Python would, but for the seconds that it takes to free all modules at the end."""
    status = 1
    try:
        _take_over(request, streams)
        runpy.run_path(request["script"], run_name="__main__")
        status = 0
    except SystemExit as end:
        if isinstance(end.code, int | None):
            status = end.code or 0
        else:
            print(end.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        # A plug-in may have threads or pools, and may keep a file open.
        with suppress(KeyboardInterrupt):
            threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        for file in (sys.stdout, sys.stderr, *gc.get_objects()):
            if type(file) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
                with suppress(OSError, ValueError):
                    file.flush()
        os._exit(status)


def _take_over(request: dict[str, Any], streams: list[int]) -> None:
    """Become what a Python that the asker had started would be."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # The old objects remember what kind of file they had.
    for number, (name, mode) in enumerate({"stdin": "r", "stdout": "w", "stderr": "w"}.items()):
        old = getattr(sys, name)
        setattr(sys, name, os.fdopen(number, mode, 1, old.encoding, old.errors, closefd=False))
    os.chdir(request["folder"])
    for name in _STARTED_WITH - request["environment"].keys():
        os.environ.pop(name, None)
    # A job that starts itself afresh wants a new process.
    os.environ.update(request["environment"] | {WARM_VARIABLE: "off"})
    sys.argv, sys.orig_argv, tempfile.tempdir = request["argv"], request["orig_argv"], None
    # The warm process's own things are not the job's to clear away, but the library's handlers serve the job's too.
    atexit._clear()
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    for handler in (logging.shutdown, multiprocessing.util._exit_function, weakref.finalize._exitfunc):  # type: ignore[attr-defined]
        atexit.register(handler)
    signal.signal(signal.SIGINT, _interrupt_once)
    if (threads := int(os.environ.get("OMP_NUM_THREADS", 1))) > 1:
        threadpool_limits(threads)
    # Forks would otherwise all draw the same numbers.
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
        # A new Python would leave hyperthreads idle too.
        torch.set_num_threads(min(threads, psutil.cpu_count(logical=False) or threads))


def _interrupt_once(*_: object) -> NoReturn:
    """Ctrl-C comes from the terminal and from the asker, and a second one would cut the cleaning up short."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt
