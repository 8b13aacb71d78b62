"""The `pb` command, with ParallelBench's own flags."""

from collections.abc import Sequence
from pathlib import Path

from care_eval.cli.parsing import Parser, dispatch
from care_eval.deferred import deferred_imports
from care_eval.planning.options import RunOptions

with deferred_imports():
    from care_eval.cli.pb_commands import analyze_command, eval_command


def build_parser() -> Parser:
    parser = Parser(prog="pb", description="ParallelBench on care-eval's engine.")

    run = parser.command("eval", eval_command, "run one setting")
    run.flag("model", "parallelbench_llada, or any model", "NAME", required=True)
    run.flag("model_args", "model_path=HUB_ID_OR_FOLDER", "ARGS", default="")
    keys = "unmasking, k, steps, block_length, max_tokens, temperature, alg_temp, alg_threshold, alg_factor"
    run.flag("gen_kwargs", f"KEY=VALUE,... of {keys}", "ARGS...")
    run.flag("tasks", "such as parallelbench_all", "TASK...", required=True)
    run.flag("limit", "each task's first items: a count, or a share below 1", "N", type=float)
    run.flag("batch_size", "items decoded together", "N", default="auto")
    run.flag("output_path", "the folder for result files", "DIR", type=Path, default=Path("results"))
    run.flag("run_name", "the run's folder within it", "NAME")
    run.flag("log_samples", "also write samples_TASK.jsonl")
    run.flag("seed", "the seed; of lm-eval's four, the first counts", "N", default="42")
    run.flag("num_fewshot", "worked examples: only 1", "N", type=int)
    run.flag("data", "a folder of items, or `generated`", "DIR")
    run.options(RunOptions, "languagetool", "cores", "profile", "allow_cpu")
    run.flag("device", "ignored: set CUDA_VISIBLE_DEVICES", "NAME")
    run.flag("verbosity", "ignored", "LEVEL")
    run.flag("include_path", "ignored", "DIR")
    for name in ("apply_chat_template", "fewshot_as_multiturn"):
        run.flag(name, "always on")
    run.flag("trust_remote_code", "ignored: none is run")

    analyze = parser.command("analyze", analyze_command, "compute PBx from result files")
    analyze.add_argument("view", choices=("leaderboard", "best", "detail"), help="the table")
    analyze.add_argument("folder", type=Path, metavar="DIR", help="the result files")
    analyze.flag("all_runs", "use every run, not only each setting's last")
    analyze.flag("sort", "orders `detail`", "A,B", default="task,tokens_per_step,alg_threshold")
    analyze.flag("export", "write CSV instead", "FILE", type=Path)
    analyze.flag("figure", "also draw score against tokens per step", "FILE.pdf", type=Path)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return dispatch(lambda: build_parser().parse_args(argv))
