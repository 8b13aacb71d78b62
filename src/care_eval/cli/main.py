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
from care_eval.study.config import DEFAULT_SCORER
from care_eval.study.declarations.axis import AXES, CELL_COLUMNS
from care_eval.study.exhibits import Cost

# A command is imported only when it runs, which keeps `--help` quick.
with deferred_imports():
    from care_eval.cli.analysis_commands import anova_command, compare_command, frontier_command
    from care_eval.cli.lm_eval_command import lm_eval_command
    from care_eval.cli.preflight_commands import doctor_command, plan_command
    from care_eval.cli.publishing_commands import bundle_command, paper_command, site_command, verify_command
    from care_eval.cli.status_command import status_command
    from care_eval.cli.study_commands import evict_command, list_command, merge_command, metrics_command, run_command
    from care_eval.cli.text_commands import score_command, trace_command

_STUDY_FOLDER = "a run's folder, or results/STUDY"
_RECEIPTS = "where `verify --rerun` keeps its receipts (default: your data folder)"
_COSTS = ("nfe", "flops")
_JSON = "print JSON and nothing else"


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

    summary = "generate, score and analyse every combination of the given models, strategies and settings"
    command("run", run_command, summary).options(RunOptions, seeds={"action": _Seeds}, flops={"type": float})

    status = command("status", status_command, "say what is done, running, queued and failed, and when it will end")
    status.add_argument("study", nargs="?", metavar="STUDY", help="a study of this clone (default: all that were run)")
    status.flag("outputs", f"{_STUDY_FOLDER} (default: what was run in this folder)", "DIR", type=Path)

    summary = "continue one prompt here, and show each step's commits and remasks; stores nothing"
    trace = command("trace", trace_command, summary)
    trace.flag("model", "a registry name, hub id or folder", "M", default="markov")
    trace.flag("strategy", "a strategy with its settings", "S", default="high_entropy")
    trace.flag("prompt", "the text to continue (default: none)", "TEXT", default="")
    trace.flag("steps", "decoding steps (default 16)", "N", type=int)
    trace.flag("generate_tokens", "length of the continuation (default 16)", "N", type=int)
    for axis in AXES:
        default = 1 if axis.default is None else axis.default
        trace.flag(axis.name, f"{axis.label} (default {default})", "VALUE", type=axis.kind)
    trace.flag("seed", "decides the random numbers (default 42)", "N", type=int)
    trace.flag("plugin", "Python files that define models or strategies; print and breakpoint() work", "FILE.py...")

    command("metrics", metrics_command, "score the last run's samples again; generates nothing").options(RescoreOptions)

    merge = command("merge", merge_command, "take another folder's or an archive's study in; generates nothing")
    merge.add_argument("other", type=Path, metavar="OTHER", help=f"{_STUDY_FOLDER}, or an archive.zip")
    merge.options(WorkflowOptions, *MERGE_OPTIONS)

    bundle = command("bundle", bundle_command, "write submission.json, with the samples and scores that back it")
    bundle.flag("config", "the submission's config (default: the last run's, or model_config.json)", "FILE", type=Path)
    bundle.flag("outputs", "the run's folder (default: the config's)", "DIR", type=Path)
    bundle.flag("into", "the file to write (default: the config's, or submission.json)", "FILE", type=Path)

    score = command("score", score_command, "score texts that were made anywhere")
    score.flag("generations", "rows with `text`, and optionally `prefix`", "FILE", type=Path, required=True)
    score.flag("references", "human texts in the same form", "FILE", type=Path, required=True)
    score.flag("evaluator", "the model that gives perplexity", "ID", default=DEFAULT_SCORER)
    score.flag("featurizer", "the model that gives MAUVE's features, or ngram", "ID", default=DEFAULT_SCORER)
    score.flag("json", _JSON)

    summary = "write a run's numbers, methods and references; or one table or figure, as you choose"
    paper = command("paper", paper_command, summary)
    paper.flag("outputs", _STUDY_FOLDER, "DIR", type=Path, default=DEFAULT_OUTPUTS)
    paper.flag("table", "the run's table to cut from, such as main", "NAME")
    paper.flag("figure", "the run's figure to draw, such as curves", "NAME")
    paper.flag("into", "the new file's name, without a suffix (default: the table's or figure's)", "NAME")
    paper.flag("strategy", "only these, in this order", "S...")
    paper.flag("columns", "a table's columns, or a figure's metrics", "NAME...")
    paper.flag("across", "what a table's columns are grouped by: task, model or budget", "NAME...")
    paper.flag("cost", "what the figure curves runs against", "COST", choices=get_args(Cost))
    paper.flag("where", "only rows with these values, as budget=32 or steps=64/128", "KEY=VALUE...")
    paper.flag("width", "page (5.5 inches, the default), column (3.25), or a number of inches", "W")
    paper.flag("names", "what to call strategies, models and columns, as mine='Mine (ours)'", "NAME=SHOWN...")
    paper.flag("report", "also set all of the run as report.pdf; needs pdflatex")

    anova = command("anova", anova_command, "three-way ANOVA and paired contrasts of a table of scores")
    anova.add_argument("file", type=Path, metavar="FILE", help="columns: strategy, steps, unmask_temp, seed, a metric")
    anova.flag("metric", "the column to analyse", "NAME", default="mauve")
    anova.flag("json", _JSON)

    summary = "does strategy A beat strategy B, and any others, at equal compute and temperature?"
    compare = command("compare", compare_command, summary)
    for side in "ab":
        compare.add_argument(side, metavar=side.upper(), help="a strategy; NAME@steps=128,unmask_temp=0.25 narrows it")
    compare.add_argument("further", nargs="*", metavar="MORE", help="further baselines, under the same correction")
    compare.flag("outputs", _STUDY_FOLDER, "DIR", type=Path, default=DEFAULT_OUTPUTS)
    compare.flag("curve", "test whole curves of quality against cost, and not each budget")
    compare.flag("cost", "what curves run against (default: flops only if passes differ)", "COST", choices=_COSTS)
    compare.flag("unit", "what is paired", "UNIT", choices=("document", "seed"), default="document")
    compare.flag("metric", "columns of the cells table (default: the protocol's four, or score)", "NAME...")
    compare.flag("gap", "the smallest gaps that matter, as 0.03 or ppl=2 (default: each metric's own)", "GAP...")
    selectors = {"model": str, "task": str, "template": str, "steps": int, "nfe": int, "flops": float}
    for name, kind in (selectors | {axis.name: axis.kind for axis in AXES}).items():
        compare.flag(name, f"only cells with these values of {name}", "VALUE...", type=kind)
    compare.flag("allow_unequal_nfe", "also compare at equal steps; the verdict says so")
    compare.flag("allow_unequal_temp", "compare though no temperature is shared; the verdict says so")
    compare.flag("examples", "also show the texts that differ most: so many in each direction", "N", type=int)
    compare.flag("latex", "also write the table to this file", "FILE.tex", type=Path)
    compare.flag("json", _JSON)

    summary = "read a sweep of token_temp at other targets, or beside texts from elsewhere"
    frontier = command("frontier", frontier_command, summary)
    frontier.flag("outputs", _STUDY_FOLDER, "DIR", type=Path, default=DEFAULT_OUTPUTS)
    frontier.flag("imports", "rows with model, nfe, token_temp, and text or entropy and ppl", "FILE...", type=Path)
    frontier.flag("entropy", "read perplexity at these entropies (default: the human text's)", "H...", type=float)
    frontier.flag("ppl", "read entropy at these perplexities (default: the human text's)", "P...", type=float)
    frontier.flag("band", "judge dominance in these entropies (default: the human quartiles)", "H", type=float, nargs=2)
    frontier.flag("evaluator", "scores imported texts (default: the study's, or gpt2-large)", "ID")
    frontier.flag("tokenizer", "counts their tokens (default: the evaluator's)", "ID")
    frontier.flag("generate_tokens", "their length (default: the study's, or their median)", "N", type=int)

    plan = command("plan", plan_command, "estimate a study's passes, GPU-hours and disk, and say what is stored")
    plan.add_argument("study", nargs="?", metavar="STUDY", help="a study of the config (default: its default study)")
    plan.flag("nfe", "budgets for which to find each strategy's steps (default: the study's own)", "N...", type=int)
    plan.flag("tokens_per_second", "a 16 GB model's speed (default: as measured or configured)", "RATE", type=float)
    plan.flag("configfile", "the file with the studies", "FILE", type=Path, default=DEFAULT_CONFIG)
    plan.flag("outputs", "describe the last `care-eval run` in this folder instead", "DIR", type=Path)

    evict = command("evict", evict_command, "remove stored cells, so that the next run computes them again")
    for name, kind in CELL_COLUMNS.items():
        evict.flag(name, f"only cells with these values of {name}", "VALUE...", type=kind)
    evict.flag("outputs", "the folder of a `care-eval run` (default: this clone's results)", "DIR", type=Path)
    evict.flag("yes", "remove them; without this they are only listed")

    summary = "check a submission or an archive; only --rerun needs models or a network"
    verify = command("verify", verify_command, summary)
    verify.add_argument("file", type=Path, metavar="FILE", help="a submission.json, or a study's archive.zip")
    verify.flag("outputs", "keep the unpacked archive, with the rebuilt tables and figures, here", "DIR", type=Path)
    verify.flag("rerun", "also generate some samples again, and run the scoring models on all")
    verify.flag("rerun_samples", "how many samples of each cell to generate again (default 8)", "N", type=int)
    verify.flag("rerun_seed", "chooses those samples (default: a fresh one, which is printed)", "N", type=int)
    verify.flag("inexact", "allow for another processor: in MAUVE's k-means, and by a rerun's metrics, not its tokens")
    verify.flag("local", "your copies of the checkpoints and data files that were local to the run", "PATH...")
    verify.flag("plugin", "RUN these Python files, which you have read, as the run's plug-ins", "FILE.py...")
    verify.flag("allow_code_execution", "run the code that a model wrote again, in a sandbox")
    verify.flag("batch_size", "prompts decoded together (default: what suits the device)", "N", type=int)
    verify.flag("receipts", _RECEIPTS, "DIR", type=Path)

    site = command("site", site_command, "write a static leaderboard from studies, submissions and the paper's numbers")
    site.flag("outputs", "runs' folders, or results/STUDY (default: outputs, and all in results)", "DIR...", type=Path)
    site.flag("submissions", "a folder of submissions", "DIR", type=Path)
    site.flag("receipts", _RECEIPTS, "DIR", type=Path)
    site.flag("samples", "how many samples of each cell to include (default 25)", "N", type=int)
    site.flag("into", "the folder to write", "DIR", type=Path, default=Path("site"))

    summary = "check this machine or, with --model, that a model loads and predicts sensibly"
    doctor = command("doctor", doctor_command, summary)
    doctor.flag("model", "a registry name, hub id or folder", "M")
    doctor.flag("plugin", "Python files that define models", "FILE.py...")
    doctor.flag("configfile", "where further models are defined (default config.yaml, if there)", "FILE", type=Path)

    command("lm-eval", lm_eval_command, "run lm-evaluation-harness with the model care_eval; takes its flags")

    summary = "list the models, strategies, tasks, templates, recipes, tables and figures"
    command("list", list_command, summary).flag("plugin", "Python files whose strategies to list too", "FILE.py...")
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
