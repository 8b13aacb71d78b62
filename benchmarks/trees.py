"""Today's code and the first release's, side by side in one environment."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.timing import Clock, Row

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "c186a74"


@dataclass(frozen=True)
class Tree:
    root: Path
    is_release: bool

    def python(self, *arguments: str, folder: Path | str | None = None) -> str:
        """The output of a Python that imports this tree's care_eval."""
        paths = {"PYTHONPATH": str(self.root / "src"), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=folder or self.root, env=os.environ | paths, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(
                f"{' '.join(arguments)} failed in {self.root}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
            )
        return done.stdout


@contextmanager
def trees() -> Iterator[tuple[Tree, Tree]]:
    """Compiled copies of the release and of the tracked files as they stand, with no results but the committed ones."""
    with TemporaryDirectory() as folder:
        now = _git("stash", "create").decode().strip() or "HEAD"
        made = Tree(Path(folder, "release"), True), Tree(Path(folder, "today"), False)
        for tree, commit in zip(made, (RELEASE, now), strict=True):
            tree.root.mkdir()
            subprocess.run(["tar", "-x", "-C", tree.root], input=_git("archive", commit), check=True)
            tree.python("-m", "compileall", "-qq", "src")
        yield made


def _git(*arguments: str) -> bytes:
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
    if done.returncode:
        raise SystemExit(f"This benchmark needs a git clone that holds {RELEASE}: {done.stderr.decode()}")
    return done.stdout


def race(work: str, both: tuple[Tree, Tree], run: Callable[[Tree, int], object], rounds: int = 1) -> Row:
    """Medians of the time on the clock. The two take turns, since a machine's speed drifts."""
    clocks = {tree: [Clock() for _ in range(rounds)] for tree in both}
    for number in range(rounds):
        for tree in both:
            with clocks[tree][number].running():
                run(tree, number)
    before, now = (median(clock.seconds for clock in clocks[tree]) for tree in both)
    return Row(work, f"{now:,.1f} s against {before:,.1f} s", f"{before / now:.2f} times the speed of {RELEASE}")
