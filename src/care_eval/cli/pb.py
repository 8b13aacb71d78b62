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

    run = parser.command("eval", eval_command, "run one method and setting on some tasks")
    run.flag("model", "parallelbench_llada or the like, or a model of `care-eval list`", "NAME", required=True)
    run.flag("model_args", "model_path=HUB_ID_OR_FOLDER", "ARGS", default="")
    keys = "unmasking, k, steps, block_length, max_tokens, temperature, alg_temp, alg_threshold, alg_factor"
    run.flag("gen_kwargs", f"KEY=VALUE,... of {keys}", "ARGS...")
    run.flag("tasks", "such as parallelbench_all or parallelbench_waiting_line_copy", "TASK...", required=True)
    run.flag("limit", "only each task's first items: a count, or a share below 1", "N", type=float)
    run.flag("verbosity", "accepted; the logs are under care-eval/logs", "LEVEL")
    run.flag("batch_size", "items decoded together: a number, or auto", "N", default="auto")
    run.flag("output_path", "the folder for the result files", "DIR", type=Path, default=Path("results"))
    run.flag("run_name", "names the run's folder (default YYYYMMDD_HHMMSS_xxxx)", "NAME")
    run.flag("log_samples", "also write samples_TASK.jsonl")
    run.flag("seed", "the seed; of lm-eval's four, the first counts", "N", default="42")
    run.flag("num_fewshot", "worked examples: 1, as the list and puzzle tasks always have", "N", type=int)
    run.flag("include_path", "accepted and not needed", "DIR")
    run.flag("device", "accepted; CUDA_VISIBLE_DEVICES chooses the GPUs, and all of them are used", "NAME")
    for name in ("apply_chat_template", "fewshot_as_multiturn"):
        run.flag(name, "accepted; a model with a chat template always gets it")
    run.flag("trust_remote_code", "accepted; no remote code is run")
    run.flag("data", "a folder in either edition's layout, or `generated` for our own items", "DIR")
    run.options(RunOptions, "languagetool", "cores", "profile", "allow_cpu")

    summary = "PBx, the most tokens per step at a score of x, from result files"
    analyze = parser.command("analyze", analyze_command, summary)
    analyze.add_argument("view", choices=("leaderboard", "best", "detail"), help="which table to print")
    analyze.add_argument("folder", type=Path, metavar="DIR", help="a folder of result files")
    analyze.flag("all_runs", "use every run, not only each setting's last")
    analyze.flag("sort", "the columns that order `detail`", "A,B", default="task,tokens_per_step,alg_threshold")
    analyze.flag("export", "write the view as CSV instead", "FILE", type=Path)
    analyze.flag("figure", "also draw score against tokens per step", "FILE.pdf", type=Path)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return dispatch(lambda: build_parser().parse_args(argv))
