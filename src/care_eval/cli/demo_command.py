"""`make demo`: builds the study demo of a clone, and says what to see in it."""

import os
import sys
from collections.abc import Iterable, Iterator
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
    from care_eval.report.tables import conclusions_text

_STUDY, _NETWORK, _EXACT = "demo", "roberta-base", "markov"
_METHOD, _BASELINE = "high_entropy", "none"
_SHOWN = {"mauve": "MAUVE", "ppl": "perplexity", "bigram_kl": "distance from the truth"}
_PROMPTS_SHOWN, _WIDTH = 2, 100


def demo_command(cores: str) -> int:
    print(f"Building the study {_STUDY} of config.yaml. The first run downloads about 1 GB.", file=sys.stderr)
    try:
        run_target(_STUDY, cores)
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
        layout.figure(name, "interaction"): "the effect of the noise",
        layout.figure(name, "nfe_audit"): "the passes behind the steps",
        layout.figure(name, "pareto").parent: "all figures",
        layout.summary(name): "all conclusions and means",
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
    rows = study.compare(_METHOD, _BASELINE, model=_EXACT, nfe=budget, metric=list(_SHOWN))
    first = rows.iloc[0]
    yield "\n" + fill(
        f"2. A conclusion. Does remasking help at an equal {first['budget']:.0f} passes? That takes more texts, so we "
        f"ask {_EXACT}, a perfect model of a simple language: {first['seeds']} seeds of {first['n']}.",
        _WIDTH,
    )
    yield "\n" + conclusions_text(rows.drop_duplicates("pair"), width=_WIDTH)
    yield f"\n     {'':29}" + "".join(f"  {heading}" for heading in _SHOWN.values())
    for temperature, own in rows.groupby("a_unmask_temp"):
        for strategy, means in ((_BASELINE, own["b_mean"]), (_METHOD, own["a_mean"])):
            yield _line(f"{strategy:12} unmask_temp {temperature:g}", means)
    yield _line("true text", rows.drop_duplicates("metric")["human"])
    yield "\n" + fill(
        "MAUVE says how like true text the samples are, from 0 to 1, and perplexity how surprising. Each can be "
        "fooled alone, and noise moves both at no cost. So a conclusion takes four metrics, at equal passes and noise.",
        _WIDTH,
        initial_indent="   ",
        subsequent_indent="   ",
    )


def _line(name: str, means: Iterable[float]) -> str:
    values = zip(_SHOWN.values(), means, strict=True)
    return f"     {name:29}" + "".join(f"  {mean:z{len(heading)}.2f}" for heading, mean in values)


def _one_line(text: object) -> str:
    return " ".join(str(text).split())


if __name__ == "__main__":
    parser = Parser(prog="make demo", description=__doc__)
    parser.flag("cores", "how many cores to use", "N", default="all")
    parser.set_defaults(execute=demo_command)
    raise SystemExit(dispatch(parser.parse_args))
