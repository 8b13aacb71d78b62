"""`make demo`, after the install and the downloads."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import ROOT, Clock, Row, python
from care_eval.models.downloads import download_model
from care_eval.planning.registry import Registry


def rows() -> Iterator[Row]:
    for name in ("roberta-base", "distilgpt2"):
        download_model(Registry().resolve(name), None)
    tracked = subprocess.run(["git", "ls-files"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    clock = Clock()
    # It runs in a copy of the tracked files, since the clone may have the demo's results already.
    with TemporaryDirectory() as folder:
        for name in tracked.splitlines():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, Path(folder, name))
        with clock.running():
            python(folder, "care_eval.cli.demo_command")
    yield Row("`make demo`", "one run", f"{clock.seconds:.0f} s")
