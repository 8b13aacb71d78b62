"""Compiling LaTeX as an author would."""

import os
import re
import shutil

import pytest

from care_eval.paper.typeset import compile_tex


def require_latex():
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pdflatex is not installed")


def overfull(folder, files, options="", inches=5.5):
    """The boxes that run over, when the files are input with only the packages that they name."""
    require_latex()
    needs = {name for file in files for name in re.findall(r"^% Needs (.*)", file.read_text(), re.MULTILINE)}
    body = []
    for number, file in enumerate(files):
        shutil.copyfile(file, folder / f"part{number}.tex")
        part = rf"\input{{part{number}}}"
        body.append(rf"\begin{{table}}{part}\end{{table}}\clearpage" if file.name.endswith(".caption.tex") else part)
    preamble = rf"\documentclass[{options}]{{article}}\setlength{{\textwidth}}{{{inches}in}}{''.join(sorted(needs))}"
    (folder / "main.tex").write_text("\n".join([preamble, r"\begin{document}", *body, r"\end{document}"]))
    return re.findall(r"Overfull.*", compile_tex(folder / "main.tex"))
