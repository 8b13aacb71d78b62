"""`make demo`: builds the study demo of a clone, and says what to see in it."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING

from care_eval.cli.parsing import Parser, dispatch
from care_eval.deferred import deferred_imports
from care_eval.runner.launch import WorkflowCrashed, run_target

if TYPE_CHECKING:
    from care_eval.api.results import Results

# The study starts without waiting for pandas.
with deferred_imports():
    from care_eval.api.results import load

_STUDY, _NETWORK, _EXACT = "demo", "roberta-base", "markov"
_METHOD, _BASELINE = "high_entropy", "none"
_PROMPTS_SHOWN, _WIDTH = 2, 100


def demo_command(arguments: Namespace) -> int:
    print(f"Building the study {_STUDY} of config.yaml. The first run downloads about 1 GB.", file=sys.stderr)
    try:
        run_target(_STUDY, arguments.cores)
    except WorkflowCrashed as error:
        print(error, file=sys.stderr)
        return 1
    print(*lesson(load(Path("results", _STUDY))), sep="\n")
    return 0


def lesson(study: "Results") -> Iterator[str]:
    yield from _continuations(study)
    yield from _finding(study)
    layout, name = study.layout, study.name
    places = {
        layout.figure(name, "interaction"): "this finding",
        layout.figure(name, "nfe_audit"): "the passes behind the steps",
        layout.figure(name, "pareto").parent: "all figures",
        layout.summary(name): "all means",
        layout.table(name, "cells").parent: "all tables, as Markdown, LaTeX and Parquet",
        layout.store.root / "samples": "all samples",
        Path("docs/tutorial.md"): "how to test a strategy of your own",
    }
    yield "\n3. Where to look.\n"
    yield from (f"     {os.path.relpath(path):30} {what}" for path, what in places.items())


def _continuations(study: "Results") -> Iterator[str]:
    samples = study.samples(model=_NETWORK)
    yield "\n" + fill(
        f"1. Real text. {_NETWORK} continues State of the Union addresses by filling masks, in "
        f"{samples['steps'].iloc[0]} steps. {_BASELINE} keeps every token. {_METHOD} masks its most doubtful ones "
        "again, and pays for that in forward passes. unmask_temp is noise on the order in which masks are filled.",
        _WIDTH,
    )
    for _, rows in list(samples.groupby("prompt_id"))[:_PROMPTS_SHOWN]:
        yield f"\n   {_one_line(rows['prefix'].iloc[0])} ..."
        for row in rows.itertuples():
            yield f"     {row.strategy:12} unmask_temp {row.unmask_temp:<4g} {row.nfe:2} passes  {_one_line(row.text)}"


def _finding(study: "Results") -> Iterator[str]:
    budget = study.cells["budgets"].explode().dropna().max()
    rows = study.compare(_METHOD, _BASELINE, model=_EXACT, nfe=budget, metric="mauve")
    first = rows.iloc[0]
    yield "\n" + fill(
        f"2. A finding. Does remasking help at an equal {first['budget']:.0f} passes? That takes more texts, so we ask "
        f"{_EXACT}, a perfect model of a simple language: {first['seeds']} seeds of {first['n']}. MAUVE says how like "
        f"true text they are, from 0 to 1. True text itself gets {first['human']:.2f}.",
        _WIDTH,
    )
    yield f"\n     unmask_temp  {_BASELINE:>5}  {_METHOD}  gap (95% interval)       verdict for {_METHOD}"
    for row in rows.itertuples():
        gap = f"{row.gap:+.2f} ({row.ci_low:+.2f} to {row.ci_high:+.2f})"
        yield f"     {row.a_unmask_temp:<11g}  {row.b_mean:5.2f}  {row.a_mean:12.2f}  {gap:23}  {row.verdict}"
    last = rows.iloc[-1]
    yield "\n" + fill(
        f"Without noise, remasking moves MAUVE by {first['gap']:+.2f}. Noise alone, which costs no pass, moves it by "
        f"{last['b_mean'] - first['b_mean']:+.2f}, and leaves {last['gap']:+.2f} to remasking. "
        "So compare strategies only at equal passes and equal noise.",
        _WIDTH,
        initial_indent="   ",
        subsequent_indent="   ",
    )


def _one_line(text: object) -> str:
    return " ".join(str(text).split())


def _parse() -> Namespace:
    parser = Parser(prog="make demo", description=__doc__)
    parser.flag("cores", "how many cores to use", "N", default="all")
    return parser.parse_args(namespace=Namespace(execute=demo_command))


if __name__ == "__main__":
    raise SystemExit(dispatch(_parse))
