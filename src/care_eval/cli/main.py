"""The `care-eval` command."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from care_eval import __version__
from care_eval.cli.parsing import Command, Parser, dispatch
from care_eval.deferred import deferred_imports
from care_eval.study.declarations.axis import AXES, CELL_COLUMNS

with deferred_imports():
    from care_eval.cli.analysis_commands import anova_command, compare_command, frontier_command
    from care_eval.cli.lm_eval_command import lm_eval_command
    from care_eval.cli.preflight_commands import doctor_command, plan_command
    from care_eval.cli.publishing_commands import bundle_command, paper_command, site_command, verify_command
    from care_eval.cli.study_commands import evict_command, list_command, metrics_command, run_command
    from care_eval.cli.text_commands import score_command, trace_command

_MATCHES = ("exact", "numeric", "math")
_MATCH = "how the task questions is marked (default: numbers as numbers, the rest exactly)"
_RUN_DEFAULTS = {"unmask_temp": "0 0.1 0.25 0.5", "token_temp": "1, and 0 for downstream tasks"}


class _Parser(Parser):
    def scorer_flags(self, default: str = "gpt2-xl") -> None:
        self.flag("evaluator", f"the model that gives perplexity (default {default})", "ID")
        self.flag("featurizer", f"the model that gives MAUVE's features, or ngram (default {default})", "ID")

    def workflow_flags(self) -> None:
        self.flag(
            "outputs",
            "the folder for samples, tables and figures (default: the config's, or outputs)",
            "DIR",
            type=Path,
        )
        self.flag("cores", "how many cores to use (default all)", "N", type=int)
        self.flag("profile", "Snakemake profiles, such as slurm; later ones override", "NAME...")
        self.flag("allow_code_execution", "run the code that a model wrote, in a sandbox", action="store_true")
        self.flag("archive", "also write archive.zip, for `care-eval verify`", action="store_true")

    def study_flag(self) -> None:
        default = Path("outputs")
        self.flag("outputs", f"a run's folder, or results/STUDY (default {default})", "DIR", type=Path, default=default)

    def receipts_flag(self) -> None:
        self.flag("receipts", "where `verify --rerun` keeps its receipts (default: your data folder)", "DIR", type=Path)

    def json_flag(self) -> None:
        self.flag("json", "print JSON and nothing else", action="store_true")


class _Seeds(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, flag: str | None = None) -> None:
        text = " ".join(values)
        try:
            seeds = [int(word) for word in text.replace(",", " ").split()]
        except ValueError:
            parser.error(f"--seeds takes whole numbers, not {text!r}")
        namespace.seeds = seeds[0] if len(seeds) == 1 and "," not in text else seeds


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="care-eval",
        description="Compare ways of decoding a masked diffusion language model at equal compute and randomness.",
    )
    parser.add_argument("--version", action="version", version=f"care-eval {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, execute: Command, summary: str) -> _Parser:
        parser = commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(execute=execute)
        return parser

    run = command(
        "run", run_command, "generate, score and analyse every combination of the given models, strategies and settings"
    )
    run.flag("model", "registry names, hub ids, folders, or NAME=FOLDER for a fine-tune of NAME", "M...")
    run.flag("config", "a submission's model_config.json, in place of --model and its grid", "FILE", type=Path)
    run.flag("recipe", "a paper's model, prompt and decoding, from `care-eval list`; flags override it", "NAME")
    run.flag(
        "strategy",
        "how to decode, from `care-eval list`; random:fraction=0.1/0.2 sweeps a setting (default none high_entropy)",
        "S...",
    )
    run.flag("steps", "decoding steps per sample (default 64 128 256, or none with a budget)", "N...", type=int)
    run.flag("nfe", "budgets of forward passes per sample; each strategy gets the steps they afford", "N...", type=int)
    run.flag("flops", "budgets of FLOPs per sample, as 3e14", "N...", type=float)
    run.flag("timing", "also time each strategy on one device, for the table `seconds`", action="store_true")
    for axis in AXES:
        default = _RUN_DEFAULTS.get(axis.name, axis.default)
        run.flag(axis.name, f"{axis.label} (default {default})", "VALUE...", type=axis.kind)
    run.flag("seeds", "how many seeds, from 42 (default 3); or which: 7 8 9, or `7,`", "N", nargs="+", action=_Seeds)
    tune = "run only each method's best setting and unmask_temp, chosen on other documents (default by mauve or score)"
    run.flag("tune", tune, "METRIC", nargs="?", const=True)
    run.flag("tune_samples", "texts for each trial of --tune (default: --samples)", "N", type=int)
    run.flag(
        "tasks",
        "what to continue or answer: from `care-eval list` or a plug-in, or lm_eval:NAME (default openwebtext_prefix)",
        "TASK...",
    )
    run.flag("data", "a local file in place of the task's corpus (with the field `text`) or its items", "FILE")
    run.flag("shots", "a local file with worked examples, in place of the task's training split", "FILE")
    run.flag("template", "prompt templates: files, names from `care-eval list`, or default", "T...")
    run.flag("match", _MATCH, choices=_MATCHES)
    run.flag("languagetool", "the address of a LanguageTool server, for ParallelBench's text tasks", "URL")
    run.flag("likelihood_draws", "passes for the likelihood of each HellaSwag ending (default 16)", "N", type=int)
    run.flag("samples", "texts to generate for each combination (default 250)", "N", type=int)
    run.flag("prefix_tokens", "length of the prompt (default 64)", "N", type=int)
    run.flag("generate_tokens", "length of the continuation (default 128)", "N", type=int)
    run.scorer_flags()
    run.flag("products", "build only these tables and figures (default: all that the grid supports)", "NAME...")
    run.flag("batch_size", "prompts decoded together (default: what suits the device)", "N", type=int)
    run.flag("plugin", "Python files with models, strategies, tasks or metrics; lm-eval's task files", "FILE...")
    run.workflow_flags()
    run.flag("allow_cpu", "run a large model even without a GPU that is fit for it", action="store_true")
    run.flag("dry_run", "say what would be computed, and write nothing", action="store_true")

    trace = command(
        "trace", trace_command, "continue one prompt here, and show each step's commits and remasks; stores nothing"
    )
    trace.flag("model", "a registry name, hub id or folder (default markov)", "M", default="markov")
    trace.flag("strategy", "a strategy with its settings (default high_entropy)", "S", default="high_entropy")
    trace.flag("prompt", "the text to continue (default: none)", "TEXT")
    trace.flag("steps", "decoding steps (default 16)", "N", type=int)
    trace.flag("generate_tokens", "length of the continuation (default 16)", "N", type=int)
    for axis in AXES:
        trace.flag(
            axis.name, f"{axis.label} (default {1 if axis.default is None else axis.default})", "VALUE", type=axis.kind
        )
    trace.flag("seed", "decides the random numbers (default 42)", "N", type=int)
    trace.flag("plugin", "Python files that define models or strategies; print and breakpoint() work", "FILE.py...")

    metrics = command("metrics", metrics_command, "score the last run's samples again; generates nothing")
    metrics.flag("config", "a submission's model_config.json; its metrics_path is written", "FILE", type=Path)
    metrics.flag("plugin", "Python files with further metrics, or with a task's mended scorer", "FILE.py...")
    metrics.flag("match", _MATCH, choices=_MATCHES)
    metrics.scorer_flags("the run's")
    metrics.workflow_flags()

    bundle = command(
        "bundle", bundle_command, "write submission.json, and beside it the samples and scores that back it"
    )
    bundle.flag("config", "the submission's config (default: the last run's, or model_config.json)", "FILE", type=Path)
    bundle.flag("outputs", "the run's folder (default: the config's)", "DIR", type=Path)
    bundle.flag("into", "the file to write (default: the config's, or submission.json)", "FILE", type=Path)

    score = command("score", score_command, "score texts that were made anywhere")
    score.flag("generations", "rows with `text`, and optionally `prefix`", "FILE", type=Path, required=True)
    score.flag("references", "human texts in the same form", "FILE", type=Path, required=True)
    score.scorer_flags()
    score.json_flag()

    paper = command(
        "paper", paper_command, "write a run's numbers, methods and references; or one table or figure, as you choose"
    )
    paper.study_flag()
    paper.flag("table", "the run's table to cut from, such as compute_matched", "NAME")
    paper.flag("figure", "the run's figure to draw, such as mauve_vs_nfe", "NAME")
    paper.flag("into", "the new file's name, without a suffix (default: the table's or figure's)", "NAME")
    paper.flag("strategy", "only these, in this order", "S...")
    paper.flag("columns", "a table's columns, or a figure's metrics", "NAME...")
    paper.flag("where", "only rows with these values, as budget=32 or steps=64/128", "KEY=VALUE...")
    paper.flag("width", "page (5.5 inches, the default), column (3.25), or a number of inches", "W")
    paper.flag("names", "what to call strategies, models and columns, as mine='Mine (ours)'", "NAME=SHOWN...")
    paper.flag("report", "also set all of the run as report.pdf; needs pdflatex", action="store_true")

    anova = command("anova", anova_command, "three-way ANOVA and paired contrasts of a table of scores")
    anova.add_argument("file", type=Path, metavar="FILE", help="columns: strategy, steps, unmask_temp, seed, a metric")
    anova.flag("metric", "the column to analyse (default mauve)", "NAME", default="mauve")
    anova.json_flag()

    compare = command(
        "compare", compare_command, "does strategy A beat strategy B, and any others, at equal compute and temperature?"
    )
    for side in "ab":
        compare.add_argument(side, metavar=side.upper(), help="a strategy; NAME@steps=128,unmask_temp=0.25 narrows it")
    compare.add_argument("further", nargs="*", metavar="MORE", help="further baselines, under the same correction")
    compare.study_flag()
    compare.flag("unit", "what is paired (default document)", choices=("document", "seed"), default="document")
    compare.flag("metric", "columns of the cells table (default: the protocol's four, or score)", "NAME...")
    compare.flag("gap", "the smallest gaps that matter, as 0.03 or ppl=2 (default: each metric's own)", "GAP...")
    named = dict.fromkeys(("model", "task", "template"), str)
    for name, kind in {**named, "steps": int, "nfe": int, "flops": float, **{a.name: a.kind for a in AXES}}.items():
        compare.flag(name, f"only cells with these values of {name}", "VALUE...", type=kind)
    compare.flag("allow_unequal_nfe", "also compare at equal steps; the verdict says so", action="store_true")
    compare.flag(
        "allow_unequal_temp", "compare though no temperature is shared; the verdict says so", action="store_true"
    )
    compare.flag("latex", "also write the table to this file", "FILE.tex", type=Path)
    compare.json_flag()

    frontier = command(
        "frontier", frontier_command, "read a sweep of token_temp at other targets, or beside texts from elsewhere"
    )
    frontier.study_flag()
    frontier.flag("imports", "rows with model, nfe, token_temp, and text or entropy and ppl", "FILE...", type=Path)
    frontier.flag("entropy", "read perplexity at these entropies (default: the human text's)", "H...", type=float)
    frontier.flag("ppl", "read entropy at these perplexities (default: the human text's)", "P...", type=float)
    frontier.flag(
        "band", "the entropies over which to judge dominance (default: the human quartiles)", "H", type=float, nargs=2
    )
    frontier.flag("evaluator", "scores imported texts (default: the study's, or gpt2-large)", "ID")
    frontier.flag("tokenizer", "counts their tokens (default: the evaluator's)", "ID")
    frontier.flag("generate_tokens", "their length (default: the study's, or their median)", "N", type=int)

    plan = command(
        "plan", plan_command, "estimate a study's passes, GPU-hours and disk, and say what is stored already"
    )
    plan.add_argument("study", nargs="?", metavar="STUDY", help="a study of the config (default: its default study)")
    plan.flag("nfe", "budgets for which to find each strategy's steps (default: the study's own)", "N...", type=int)
    plan.flag(
        "tokens_per_second", "the speed of a 16 GB model, in place of a measured or configured one", "RATE", type=float
    )
    plan.flag("configfile", "the file with the studies (default config.yaml)", "FILE", type=Path)
    plan.flag("outputs", "describe the last `care-eval run` in this folder instead", "DIR", type=Path)

    evict = command("evict", evict_command, "remove stored cells, so that the next run computes them again")
    for name, kind in CELL_COLUMNS.items():
        evict.flag(name, f"only cells with these values of {name}", "VALUE...", type=kind)
    evict.flag("outputs", "the folder of a `care-eval run` (default: this clone's results)", "DIR", type=Path)
    evict.flag("yes", "remove them; without this they are only listed", action="store_true")

    verify = command(
        "verify", verify_command, "check a submission or an archive; only --rerun needs models or a network"
    )
    verify.add_argument("file", type=Path, metavar="FILE", help="a submission.json, or a study's archive.zip")
    verify.flag("outputs", "keep the unpacked archive, with the rebuilt tables and figures, here", "DIR", type=Path)
    verify.flag("rerun", "also generate some samples again, and run the scoring models on all", action="store_true")
    verify.flag("rerun_samples", "how many samples of each cell to generate again (default 8)", "N", type=int)
    verify.flag("rerun_seed", "chooses those samples (default: a fresh one, which is printed)", "N", type=int)
    verify.flag(
        "inexact",
        "allow for another processor: in MAUVE's k-means, and by a rerun's metrics in place of its tokens",
        action="store_true",
    )
    verify.flag("local", "your copies of the checkpoints and data files that were local to the run", "PATH...")
    verify.flag("plugin", "RUN these Python files, which you have read, as the run's plug-ins", "FILE.py...")
    verify.flag("allow_code_execution", "run the code that a model wrote again, in a sandbox", action="store_true")
    verify.flag("batch_size", "prompts decoded together (default: what suits the device)", "N", type=int)
    verify.receipts_flag()

    site = command("site", site_command, "write a static leaderboard from studies, submissions and the paper's numbers")
    site.flag("outputs", "runs' folders, or results/STUDY (default: outputs, and all in results)", "DIR...", type=Path)
    site.flag("submissions", "a folder of submissions", "DIR", type=Path)
    site.receipts_flag()
    site.flag("samples", "how many samples of each cell to include (default 25)", "N", type=int)
    site.flag("into", "the folder to write (default site)", "DIR", type=Path, default=Path("site"))

    doctor = command(
        "doctor", doctor_command, "check this machine or, with --model, that a model loads and predicts sensibly"
    )
    doctor.flag("model", "a registry name, hub id or folder", "M")
    doctor.flag("plugin", "Python files that define models", "FILE.py...")
    doctor.flag("configfile", "where further models are defined (default config.yaml, if there)", "FILE", type=Path)

    command("lm-eval", lm_eval_command, "run lm-evaluation-harness with the model care_eval; takes its flags")

    listing = command(
        "list", list_command, "list the models, strategies, tasks, templates, recipes, tables and figures"
    )
    listing.flag("plugin", "Python files whose strategies to list too", "FILE.py...")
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
