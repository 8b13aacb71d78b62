"""Reading the README and the pages of docs/, and typing their commands as a reader would."""

import os
import re
import shlex
import shutil
import subprocess

from support import forks
from support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def follow(commands, folder, **variables):
    """What they print, in a folder whose .venv stands for that of the tests. A changed PATH would start all cold."""
    options = {"env": os.environ | variables} if variables else {}
    start = {name: shlex.join(forks.python_m(name, options)) for name in ("care_eval", "snakemake")}
    programs = folder / ".venv/bin"
    programs.mkdir(parents=True, exist_ok=True)
    (programs / "activate").write_text(
        f'care-eval() {{ {start["care_eval"]} "$@"; }}\nsnakemake() {{ {start["snakemake"]} "$@"; }}\n'
    )
    # The Makefile calls it as `python -m MODULE`.
    (programs / "python").write_text(f'#!/bin/sh\nshift\nexec {shlex.join(forks.python_m("", options)[:-1])} "$@"\n')
    (programs / "python").chmod(0o755)
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy2(ROOT / name, folder)
    (folder / ".venv/installed").touch()
    script = f"source .venv/bin/activate\n{commands}"
    done = subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def assert_printed(shown, printed, varying="$^"):
    """Each line's words stand in that order in a printed line. A page may leave out lines and columns."""
    assert shown.strip()
    for line in shown.splitlines():
        words = [word for word in line.split() if word != "..." and not re.fullmatch(varying, word)]
        candidates = (iter(each.split()) for each in printed.splitlines())
        assert any(all(word in rest for word in words) for rest in candidates), f"{line!r} is not in:\n{printed}"
