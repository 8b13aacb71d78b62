"""The commands that write or score a few texts, and store nothing."""

import math
import sys
from contextlib import redirect_stdout
from itertools import groupby
from json import dumps
from typing import Any

from rich.console import Console
from rich.text import Text

from care_eval.api.texts import MASK, Change, sample, score
from care_eval.cli.parsing import printable
from care_eval.report.tables import Subtable, as_text
from care_eval.report.wording import cell_text
from care_eval.study.declarations.metric import metrics_of

_MARKS = {"commit": ("+", "green"), "fill": ("+", "green"), "remask": ("-", "red"), "edit": ("~", "red")}
_LEGEND = (
    "+ is a commit, - a remask and ~ an edit, with the position, the token, its probability when it was committed, and "
    "the score by which the order or the rule ranked it, if that is another."
)
_SHOWN = ["n", "n_accepted", *(metric.column for metric in metrics_of("texts"))]
_SHOWN.insert(_SHOWN.index("mauve") + 1, "mauve_sd")


def trace_command(prompt: str, **flags: Any) -> None:
    (traced,) = sample(prompts=[prompt], **flags)
    console = Console(highlight=False, markup=False, emoji=False)
    console.print(_LEGEND, style="dim")
    canvas = [f" {MASK}"] * len(traced.token_ids)
    for step, same in groupby(traced.changes, lambda change: change.step):
        changes, styles = list(same), {}
        for change in changes:
            canvas[change.position] = f" {MASK}" if change.action == "remask" else change.token
            styles[change.position] = f"bold {_MARKS[change.action][1]}"
        parts = [(printable(token), styles.get(position, "")) for position, token in enumerate(canvas)]
        name = "fill" if changes[0].action == "fill" else f"step {step}"
        console.print(Text.assemble(f"\n{name}: ", (printable(traced.prompt), "dim"), *parts), soft_wrap=True)
        for change in changes:
            console.print(_line(change), style=_MARKS[change.action][1], soft_wrap=True)
    ending = f"\n{printable(traced.prompt + traced.text)}\nPasses: {traced.nfe}. Remasks: {traced.remasks}."
    if edits := sum(change.action == "edit" for change in traced.changes):
        ending += f" Edits: {edits}."
    console.print(ending, soft_wrap=True)


def _line(change: Change) -> str:
    numbers = f"p {change.probability:.3f}"
    if not (math.isnan(change.score) or math.isclose(change.score, change.probability, rel_tol=1e-6)):
        numbers += f"  score {change.score:.4g}"
    return f"  {_MARKS[change.action][0]} {change.position:3} {change.token!r:16} {numbers}"


def score_command(json: bool, **flags: Any) -> None:
    # Standard output is for the result, whatever a library prints.
    with redirect_stdout(sys.stderr):
        scores = score(**flags)
    if json:
        print(dumps(scores, indent=1, allow_nan=False))
        return
    rows = [[name, cell_text(name, scores[name]), cell_text(name, scores.get(f"{name}_human"))] for name in _SHOWN]
    title = f"evaluator {scores['evaluator']}, featurizer {scores['featurizer']}"
    print(as_text([Subtable(title, ["metric", "generated", "human"], rows, [f"Notes: {scores['notes']}."])]))
