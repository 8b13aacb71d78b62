"""The warm process: it forks a keeper for each request, and the keeper forks the job and reports how it ended.

A request is a line of JSON with the asker's three standard streams. The answers are the job's process id, which the
asker confirms with a byte, and its exit status. A request that gets no answer is for the asker to run itself.

A table or a figure takes hardly longer than those two forks, and runs no code of a user's. So such jobs go to a worker:
a fork that reports for itself, and then waits for the next.
"""

import atexit
import fcntl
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
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import psutil
from threadpoolctl import threadpool_limits

from care_eval.planning.demand import local_gpus
from care_eval.runner.warm import NETWORKS, ON_DEVICE, REPORTING, TOPICS, WARM_VARIABLE, preload
from care_eval.study.layout import PACKAGE

# Any other variable was set by a library, for its own use.
_STARTED_WITH = frozenset(os.environ)


class _Worker(NamedTuple):
    #: Requests go out on it, and a byte comes back whenever the worker is free.
    channel: socket.socket
    #: A job's folder and variables, and the topics that were not loaded. It takes only jobs that have the same.
    conditions: tuple[str, dict[str, str], list[str]]


class WarmProcess:
    def __init__(self, listener: socket.socket) -> None:
        self._listener, self._keepers = listener, set[int]()
        self._workers: list[_Worker] = []
        self._code = _edit_times(PACKAGE.rglob("*.py"))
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
            request = _request(first, asker)
            self._expected.update(request.get("expected", ()))
            # A script's first argument is the job's rule.
            rule = request["argv"][1] if "script" in request else None
            # After an edit a fork would run the old code, and its output would pass for the new one's.
            if rule and rule not in self._refused and _edit_times(self._code) == self._code:
                self._load_through(rule)
                if rule in REPORTING:
                    self._give_to_worker(asker, request, streams)
                elif self._is_new_fork():
                    _keep(asker, request, streams)
        finally:
            for stream in streams:
                os.close(stream)

    def _is_new_fork(self) -> bool:
        """Forks, and gives True in the child."""
        if child := os.fork():
            self._keepers.add(child)
            return False
        for inherited in (self._listener, *(worker.channel for worker in self._workers)):
            inherited.close()
        return True

    def _give_to_worker(self, asker: socket.socket, request: dict[str, Any], streams: list[int]) -> None:
        conditions = request["folder"], request["environment"], list(self._unloaded)
        free = select.select([worker.channel for worker in self._workers], [], [], 0)[0]
        for worker in [worker for worker in self._workers if worker.channel in free]:
            with suppress(OSError):
                if worker.channel.recv(1) and worker.conditions == conditions:
                    socket.send_fds(worker.channel, [b" "], [asker.fileno(), *streams])
                    return worker.channel.sendall(json.dumps(request).encode() + b"\n")
            self._workers.remove(worker)
            worker.channel.close()
        ours, theirs = socket.socketpair()
        self._workers.append(_Worker(ours, conditions))
        with theirs:
            if self._is_new_fork():
                _work(theirs, asker, request, streams)

    def _stop(self, *_: object) -> NoReturn:
        for keeper in self._keepers:
            with suppress(OSError):
                os.kill(keeper, signal.SIGTERM)
                os.waitpid(keeper, 0)
        shutil.rmtree(Path(self._listener.getsockname()).parent, ignore_errors=True)
        os._exit(0)


def _edit_times(files: Iterable[Path]) -> dict[Path, int]:
    return {file: file.stat().st_mtime_ns for file in files}


def _request(first: bytes, connection: socket.socket) -> dict[str, Any]:
    with connection.makefile("rb") as rest:
        return dict(json.loads(first + rest.readline()))


def _work(channel: socket.socket, asker: socket.socket, request: dict[str, Any], streams: list[int]) -> NoReturn:
    """Ends with a job that fails or is abandoned, and when the warm process closes the channel."""
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        while _is_confirmed(asker):
            # If the asker hangs up from here on, the kernel sends SIGIO, which ends this process.
            fcntl.fcntl(asker, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(asker, fcntl.F_SETFL, os.O_ASYNC)
            if select.select([asker], [], [], 0)[0]:
                break
            status = _status_of(request, streams)
            _let_go()
            fcntl.fcntl(asker, fcntl.F_SETFL, 0)
            # It says first that it is free, since the next job may ask as soon as this one has its answer.
            channel.sendall(b"" if status else b"\n")
            with asker:
                asker.sendall(b"%d\n" % status)
            if status or not (received := socket.recv_fds(channel, 1, 4))[0]:
                break
            first, (number, *streams), *_ = received
            asker, request = socket.socket(fileno=number), _request(first, channel)
    finally:
        os._exit(0)


def _let_go() -> None:
    """Leaves a finished job's folder, and closes its log and streams, whose readers would wait for the worker's end."""
    os.chdir("/")
    for handler in list(logging.root.handlers):
        logging.root.removeHandler(handler)
        handler.close()
    sys.stdout.flush()
    sys.stderr.flush()
    with Path(os.devnull).open("r+b") as nothing:
        for number in range(3):
            os.dup2(nothing.fileno(), number)


def _is_confirmed(asker: socket.socket) -> bool:
    asker.sendall(b"%d\n" % os.getpid())
    return bool(asker.recv(1))


def _keep(asker: socket.socket, request: dict[str, Any], streams: list[int]) -> NoReturn:
    """The job dies with its asker and with the warm process."""
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if not (job := os.fork()):
            if not _is_confirmed(asker):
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
        status = _status_of(request, streams)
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


def _status_of(request: dict[str, Any], streams: list[int]) -> int:
    try:
        _take_over(request, streams)
        runpy.run_path(request["script"], run_name="__main__")
    except SystemExit as end:
        if isinstance(end.code, int | None):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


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
