"""Running untrusted Python under bubblewrap: no network, none of the user's files, and no other process."""

import os
import platform
import re
import secrets
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from care_eval.errors import UserError

PASSED, FAILED, TIMED_OUT = "passed", "failed", "timed out"
#: What a program may import besides the standard library. care-eval itself needs them, so every install has them.
PACKAGES = ("numpy",)
#: Begins the outcome of a program that imports anything else, and is followed by the module's name.
LACKS = "lacks "


@dataclass(frozen=True)
class SandboxLimits:
    #: This is processor time, so that a busy machine fails no correct program.
    cpu_seconds: int = 5
    #: This ends a program that waits.
    wall_seconds: float = 30
    memory_bytes: int = 2**30
    #: This is the size of all its files together. What it prints is thrown away.
    file_bytes: int = 2**24


# Only a program that reaches its end gets the secret written, so leaving early with status 0 is no pass.
_RUNNER = """
import os, random, resource, sys

def main(report, cpu, memory, size):
    secret, source = sys.stdin.buffer.readline(), sys.stdin.buffer.read()
    for name, limit in dict(CPU=cpu, AS=memory, FSIZE=size, NOFILE=32, CORE=0).items():
        resource.setrlimit(getattr(resource, "RLIMIT_" + name), (limit, limit + (name == "CPU")))
    write, leave = os.write, os._exit
    write(report, b"started\\n")
    os.dup2(1, 2)
    random.seed(0)
    sys.path.append("/packages")
    try:
        exec(compile(source, "solution.py", "exec"), {"__name__": "solution"})
    except ModuleNotFoundError as error:
        write(report, f"no {error.name}".encode())
        raise
    write(report, secret)
    leave(0)

main(*map(int, sys.argv[1:]))
"""
# By machine: its audit architecture, and the calls that start a process or hold memory outside one's limit
# (clone, fork, vfork, clone3, shmget, msgget, semget, memfd_create).
_FORBIDDEN = {
    "x86_64": (0xC000003E, (56, 57, 58, 435, 29, 68, 64, 319)),
    "aarch64": (0xC00000B7, (220, 435, 194, 186, 190, 279)),
}

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def require_consent(given: bool) -> None:
    if not given:
        raise UserError(
            "Scoring this task runs code that a model wrote, which may be harmful. To run it in a sandbox, give "
            "--allow_code_execution, or set allow_code_execution: true in config.yaml."
        )


def require_sandbox() -> None:
    if execute("pass") != PASSED:
        raise _unavailable("Python does not run in it")


def execute_all(programs: Sequence[str], limits: SandboxLimits | None = None) -> list[str]:
    require_sandbox()
    with ThreadPoolExecutor(int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 1)) as pool:
        return list(pool.map(lambda program: execute(program, limits), programs))


def execute(program: str, limits: SandboxLimits | None = None) -> str:
    """A sandbox that cannot start is an error, and never a failed program."""
    limits, secret = limits or SandboxLimits(), f"{secrets.token_hex(16)}\n".encode()
    with tempfile.TemporaryFile() as seccomp, tempfile.TemporaryFile() as report, tempfile.TemporaryFile() as errors:
        command = _bubblewrap(seccomp.fileno(), limits)
        seccomp.write(_system_call_filter())
        seccomp.seek(0)
        numbers = report.fileno(), limits.cpu_seconds, limits.memory_bytes, limits.file_bytes
        try:
            status = subprocess.run(
                [*command, "-S", "-s", "-B", "-c", _RUNNER, *map(str, numbers)],
                input=secret + program.encode(errors="replace"),
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=(seccomp.fileno(), report.fileno()),
                env={"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "TMPDIR": "/scratch", **_ONE_THREAD},
                timeout=limits.wall_seconds,
            ).returncode
        except subprocess.TimeoutExpired:
            status = 128 + signal.SIGXCPU
        reported = os.pread(report.fileno(), 1024, 0)
        if not reported:
            said = " ".join(os.pread(errors.fileno(), 400, 0).decode(errors="replace").split())
            raise _unavailable(said or "it did not start in time")
    if reported == b"started\n" + secret:
        return PASSED
    if lacking := re.fullmatch(rb"started\nno ([A-Za-z_][\w.]{0,60})", reported):
        return LACKS + lacking[1].decode()
    return TIMED_OUT if status == 128 + signal.SIGXCPU else FAILED


def _bubblewrap(seccomp: int, limits: SandboxLimits) -> list[str]:
    if sys.platform != "linux" or platform.machine() not in _FORBIDDEN:
        raise _unavailable("it needs Linux on x86-64 or ARM64")
    if (bwrap := shutil.which("bwrap")) is None:
        raise _unavailable("bwrap is not installed")
    python = Path(sys.executable).resolve()
    if not python.is_relative_to(Path(sys.base_prefix).resolve()):
        # An environment made with copies in place of links.
        python = Path(sys.base_prefix, "bin", f"python{sys.version_info.major}.{sys.version_info.minor}").resolve()
    libraries = (Path(root, name) for root in ("/", "/usr", python.parents[1]) for name in ("lib", "lib64"))
    command = [bwrap, "--unshare-all", "--unshare-user", "--uid", "65534", "--gid", "65534", "--cap-drop", "ALL"]
    command += ["--die-with-parent", "--new-session", "--seccomp", str(seccomp)]
    for path in map(str, dict.fromkeys([*libraries, python, Path("/etc/ld.so.cache")])):
        command += ["--ro-bind-try", path, path]
    for spec in filter(None, map(find_spec, PACKAGES)):
        # At its own path, from where it finds its shared libraries; a wheel keeps those in a folder beside it.
        folder = str(Path(str(spec.origin)).parent.resolve())
        command += ["--ro-bind", folder, folder, "--ro-bind-try", f"{folder}.libs", f"{folder}.libs"]
        command += ["--symlink", folder, f"/packages/{spec.name}"]
    command += ["--dev", "/dev", "--size", str(limits.file_bytes), "--tmpfs", "/scratch", "--chdir", "/scratch"]
    return [*command, "--remount-ro", "/dev", "--remount-ro", "/", str(python)]


def _system_call_filter() -> bytes:
    """Classic BPF. A limit on processes would not do, since Linux ignores it for root."""
    architecture, calls = _FORBIDDEN[platform.machine()]
    load, equals, at_least, give = 0x20, 0x15, 0x35, 0x06
    allow, refuse, x32_calls = 0x7FFF0000, 0x00050001, 0x40000000
    # Each jump skips to the last instruction.
    instructions = [(load, 0, 0, 4), (equals, 0, len(calls) + 3, architecture), (load, 0, 0, 0)]
    instructions += [(at_least, len(calls) + 1, 0, x32_calls)]
    instructions += [(equals, len(calls) - place, 0, call) for place, call in enumerate(calls)]
    instructions += [(give, 0, 0, allow), (give, 0, 0, refuse)]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in instructions)


def _unavailable(cause: str) -> UserError:
    return UserError(
        f"Generated code runs only in a sandbox, and there is none here: {cause.rstrip('.')}. Install bubblewrap 0.7 "
        "or later (apt install bubblewrap) on a Linux that allows user namespaces. Stored samples are kept."
    )
