"""The flags of the `care-eval` command."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from care_eval import __version__
from care_eval.cli.parsing import Parser, dispatch
from care_eval.deferred import deferred_imports
from care_eval.planning.config_file import DEFAULT_CONFIG
from care_eval.planning.options import DEFAULT_OUTPUTS, MERGE_OPTIONS, RescoreOptions, RunOptions, WorkflowOptions
from care_eval.study.config import DEFAULT_SCORER, FIRST_SEED
from care_eval.study.declarations.axis import AXES, CELL_COLUMNS
from care_eval.study.exhibits import Cost

# A command is imported only when it runs, which keeps `--help` quick.
with deferred_imports():
    from care_eval.cli.analysis_commands import anova_command, frontier_command
    from care_eval.cli.compare_command import compare_command
    from care_eval.cli.lm_eval_command import lm_eval_command
    from care_eval.cli.preflight_commands import doctor_command, plan_command
    from care_eval.cli.publishing_commands import bundle_command, paper_command, site_command, verify_command
    from care_eval.cli.status_command import status_command
    from care_eval.cli.study_commands import evict_command, list_command, merge_command, metrics_command, run_command
    from care_eval.cli.text_commands import score_command, trace_command

_STUDY_FOLDER = "a study's folder"
_MODEL = "a name, hub id or folder"
_RECEIPTS = "the receipts' folder (default in your user data)"
_JSON = "print only JSON"


class _Seeds(argparse.Action):
    """One number is a count. Several, or one with a comma, are the seeds themselves."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, flag: str | None = None) -> None:
        text = " ".join(values)
        try:
            seeds = [int(word) for word in text.replace(",", " ").split()]
        except ValueError:
            parser.error(f"--seeds takes whole numbers, not {text!r}")
        namespace.seeds = seeds[0] if len(seeds) == 1 and "," not in text else seeds


def build_parser() -> Parser:
    parser = Parser(
        prog="care-eval",
        description="Compare ways of decoding a masked diffusion language model at equal compute and randomness.",
    )
    parser.add_argument("--version", action="version", version=f"care-eval {__version__}")
    command = parser.command

    run = command("run", run_command, "generate, score and analyse a study")
    run.options(RunOptions, seeds={"action": _Seeds}, flops={"type": float})

    status = command("status", status_command, "show a study's progress")
    status.add_argument("study", nargs="?", metavar="STUDY", help="a clone's study")
    status.flag("outputs", "a run's folder", "DIR", type=Path)

    trace = command("trace", trace_command, "show one continuation's steps")
    trace.flag("model", _MODEL, "M", default="markov")
    trace.flag("strategy", "with any settings", "S", default="high_entropy")
    trace.flag("prompt", "the text to continue", "TEXT", default="")
    trace.flag("steps", "decoding steps", "N", type=int, default=16)
    trace.flag("generate_tokens", "tokens to generate", "N", type=int, default=16)
    for axis in AXES:
        default = 1 if axis.default is None else axis.default
        trace.flag(axis.name, f"{axis.label} (default {default})", "VALUE", type=axis.kind)
    trace.flag("seed", "decides the random numbers", "N", type=int, default=FIRST_SEED)
    trace.flag("plugin", "your models or strategies", "FILE.py...")

    command("metrics", metrics_command, "score stored samples again").options(RescoreOptions)

    merge = command("merge", merge_command, "take another study in")
    merge.add_argument("other", type=Path, metavar="OTHER", help="its folder or archive")
    merge.options(WorkflowOptions, *MERGE_OPTIONS)

    bundle = command("bundle", bundle_command, "write submission.json and its evidence")
    bundle.flag("config", "the config (default the last run's)", "FILE", type=Path)
    bundle.flag("outputs", "the run's folder", "DIR", type=Path)
    bundle.flag("into", "the file to write (default the config's)", "FILE", type=Path)

    score = command("score", score_command, "score texts from anywhere")
    score.flag("generations", "rows with `text` and any `prefix`", "FILE", type=Path, required=True)
    score.flag("references", "human texts", "FILE", type=Path, required=True)
    score.flag("evaluator", "gives perplexity", "ID", default=DEFAULT_SCORER)
    score.flag("featurizer", "gives MAUVE's features", "ID", default=DEFAULT_SCORER)
    score.flag("json", _JSON)

    paper = command("paper", paper_command, "write parts of a paper")
    paper.flag("outputs", _STUDY_FOLDER, "DIR", type=Path, default=DEFAULT_OUTPUTS)
    paper.flag("table", "a table, such as main", "NAME")
    paper.flag("figure", "a figure, such as curves", "NAME")
    paper.flag("into", "the file's name, without suffix", "NAME")
    paper.flag("strategy", "only these, in this order", "S...")
    paper.flag("columns", "a table's columns, or a figure's metrics", "NAME...")
    paper.flag("across", "group the columns by task, model or budget", "NAME...")
    paper.flag("cost", "the axis of curves", "COST", choices=get_args(Cost))
    paper.flag("where", "only these rows, as steps=64/128", "KEY=VALUE...")
    paper.flag("width", "page (the default), column, or inches", "W")
    paper.flag("names", "printed names, as mine=Ours", "NAME=SHOWN...")
    paper.flag("report", "also typeset report.pdf, with pdflatex")

    anova = command("anova", anova_command, "three-way ANOVA of any scores")
    anova.add_argument("file", type=Path, metavar="FILE", help="columns: strategy, steps, unmask_temp, seed, a metric")
    anova.flag("metric", "the column to analyse", "NAME", default="mauve")
    anova.flag("json", _JSON)

    compare = command("compare", compare_command, "does A beat B at equal compute?")
    compare.add_argument("a", metavar="A", help="a strategy; NAME@steps=128 narrows it")
    compare.add_argument("b", metavar="B", help="its baseline")
    compare.add_argument("further", nargs="*", metavar="MORE", help="further baselines")
    compare.flag("outputs", _STUDY_FOLDER, "DIR", type=Path, default=DEFAULT_OUTPUTS)
    compare.flag("curve", "test whole curves")
    compare.flag("cost", "the axis of curves (default nfe if passes cost alike)", "COST", choices=("nfe", "flops"))
    compare.flag("unit", "what is paired", "UNIT", choices=("document", "seed"), default="document")
    compare.flag("metric", "columns of `cells`", "NAME...")
    compare.flag("gap", "the least gaps that matter, as ppl=2", "GAP...")
    selectors = {"model": str, "task": str, "template": str, "steps": int, "nfe": int, "flops": float}
    for name, kind in (selectors | {axis.name: axis.kind for axis in AXES}).items():
        compare.flag(name, "only cells with one of these values", "VALUE...", type=kind)
    compare.flag("allow_unequal_nfe", "also compare at equal steps")
    compare.flag("allow_unequal_temp", "also compare across temperatures")
    compare.flag("examples", "show the texts that differ most", "N", type=int)
    compare.flag("latex", "also write the table", "FILE.tex", type=Path)
    compare.flag("json", _JSON)

    frontier = command("frontier", frontier_command, "read a sweep of token_temp")
    frontier.flag("outputs", _STUDY_FOLDER, "DIR", type=Path, default=DEFAULT_OUTPUTS)
    frontier.flag("imports", "rows of model, nfe, token_temp, and text or entropy and ppl", "FILE...", type=Path)
    frontier.flag("entropy", "read perplexity here (default human)", "H...", type=float)
    frontier.flag("ppl", "read entropy here (default human)", "P...", type=float)
    frontier.flag("band", "entropies for dominance (default human quartiles)", "H", type=float, nargs=2)
    frontier.flag("evaluator", "scores imports (default the study's)", "ID")
    frontier.flag("tokenizer", "counts their tokens (default the evaluator's)", "ID")
    frontier.flag("generate_tokens", "their length", "N", type=int)

    plan = command("plan", plan_command, "estimate a study's cost")
    plan.add_argument("study", nargs="?", metavar="STUDY", help="a study of the config")
    plan.flag("nfe", "show these budgets' steps", "N...", type=int)
    plan.flag("tokens_per_second", "a 16 GB model's speed", "RATE", type=float)
    plan.flag("configfile", "the config", "FILE", type=Path, default=DEFAULT_CONFIG)
    plan.flag("outputs", "a run's folder instead", "DIR", type=Path)

    evict = command("evict", evict_command, "remove stored cells")
    for name, kind in CELL_COLUMNS.items():
        evict.flag(name, "only cells with one of these values", "VALUE...", type=kind)
    evict.flag("outputs", "a run's folder (default this clone)", "DIR", type=Path)
    evict.flag("yes", "remove them, and do not just list them")

    verify = command("verify", verify_command, "check a submission or archive")
    verify.add_argument("file", type=Path, metavar="FILE", help="submission.json or archive.zip")
    verify.flag("outputs", "keep the rebuilt archive here", "DIR", type=Path)
    verify.flag("rerun", "also run the models again")
    verify.flag("rerun_samples", "samples to generate again in each cell (default 8)", "N", type=int)
    verify.flag("rerun_seed", "chooses those samples (default random)", "N", type=int)
    verify.flag("inexact", "allow for another processor")
    verify.flag("local", "your copies of local files", "PATH...")
    verify.flag("plugin", "RUN these plug-ins; read them first", "FILE.py...")
    verify.flag("allow_code_execution", "run generated code, sandboxed")
    verify.flag("batch_size", "prompts decoded together", "N", type=int)
    verify.flag("receipts", _RECEIPTS, "DIR", type=Path)

    site = command("site", site_command, "write a static leaderboard")
    site.flag("outputs", "runs' folders (default outputs and results/*)", "DIR...", type=Path)
    site.flag("submissions", "a folder of submissions", "DIR", type=Path)
    site.flag("receipts", _RECEIPTS, "DIR", type=Path)
    site.flag("samples", "samples to show of each cell (default 25)", "N", type=int)
    site.flag("into", "the folder to write", "DIR", type=Path, default=Path("site"))

    doctor = command("doctor", doctor_command, "check a machine or model")
    doctor.flag("model", _MODEL, "M")
    doctor.flag("plugin", "your models", "FILE.py...")
    doctor.flag("configfile", "your config", "FILE", type=Path)

    command("lm-eval", lm_eval_command, "run lm-evaluation-harness on care_eval")
    command("list", list_command, "list the built-in names").flag("plugin", "also list what these define", "FILE.py...")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        # The process is ours alone. The collector would walk all that pandas imports again and again, and at exit.
        gc.set_threshold(200_000, 20, 50)
        atexit.register(gc.freeze)
    name, *rest = (sys.argv[1:] if argv is None else argv) or [""]
    if name == "lm-eval":
        return dispatch(lambda: argparse.Namespace(execute=lm_eval_command, rest=rest))
    return dispatch(lambda: build_parser().parse_args(argv))
