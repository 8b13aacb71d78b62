"""Runs the script that its first argument names: in a fork of the run's warm process if there is one, or else here.

Every job starts this file, so it imports next to nothing.
"""

import gc
import json
import os
import signal
import socket
import sys
from contextlib import suppress


def run_warm(script: str) -> int | None:
    """The job's exit status; None if no warm process took it."""
    if (address := os.environ.get("CARE_EVAL_WARM", "off")) == "off":
        return None
    place = {"folder": os.getcwd(), "environment": dict(os.environ)}  # noqa: PTH109
    request = json.dumps({"script": script, "argv": sys.argv, "orig_argv": sys.orig_argv, **place}).encode()
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answers:
        try:
            connection.connect(address)
            socket.send_fds(connection, [b" "], [0, 1, 2])
            connection.sendall(request + b"\n")
            job = int(answers.readline())
        except (OSError, ValueError):
            return None

        def pass_on(number: int, _: object) -> None:
            # A second Ctrl-C ends this process, and the job with it.
            signal.signal(number, signal.SIG_DFL)
            with suppress(ProcessLookupError):
                os.kill(job, number)

        signal.signal(signal.SIGINT, pass_on)
        connection.sendall(b"\n")
        if status := answers.readline():
            return int(status)
        pass_on(signal.SIGTERM, None)
        return 1


if __name__ == "__main__":
    script = f"{__file__.removesuffix('start.py')}{sys.argv.pop(1)}.py"
    if (status := run_warm(script)) is not None:
        sys.exit(status)
    import runpy

    # Importing torch or pandas makes millions of objects that live to the end. By default the collector walks them
    # again and again, and once more at exit.
    gc.set_threshold(200_000, 20, 50)
    # On CUDA, torch would compile some operations when they are first used, and few compute nodes have a compiler.
    os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
    runpy.run_path(script, run_name="__main__")
    gc.freeze()
