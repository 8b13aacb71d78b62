"""What each rule calls, and how its arguments are read. `run_job figure --name pareto` in a rule arrives here."""

import json
import sys
from pathlib import Path

from care_eval.deferred import deferred_imports
from care_eval.planning.plan import TimingJob
from care_eval.planning.record import StudyRecord
from care_eval.planning.tuning import Choosing
from care_eval.runner.canary import Canary, judge_canaries
from care_eval.stages.job import run_job
from care_eval.store.format1 import read_shard
from care_eval.study.config import Config
from care_eval.study.exhibits import Paper
from care_eval.study.shards import Piece, ScoreShard
from care_eval.study.specs import ModelSpec, PromptSet

# A job imports only the function that it calls.
with deferred_imports():
    from care_eval.paper.parts import write_part
    from care_eval.runner.canary_job import run_canary
    from care_eval.site.build import study_site
    from care_eval.stages.choose import choose_settings
    from care_eval.stages.generate import generate_shard
    from care_eval.stages.prepare import fetch_model, prepare_prompts
    from care_eval.stages.record import record_study
    from care_eval.stages.report.draw import draw_figure, draw_workflow, write_figure_data
    from care_eval.stages.report.summarize import summarize, write_html_report
    from care_eval.stages.report.tabulate import derive_table, gather_cells
    from care_eval.stages.score import score_in_own_process
    from care_eval.stages.time_cells import time_cells
    from care_eval.verify.archive import write_archive


def _read_piece(text: str) -> Piece | None:
    return None if text == "null" else Piece.model_validate_json(text)


def run(rule: str) -> None:
    match rule:
        case "fetch_model":
            run_job(fetch_model, model=ModelSpec.model_validate_json, role=str, manifest=Path)
        case "prompts":
            run_job(prepare_prompts, prompts=PromptSet.model_validate_json, manifest=Path)
        case "canary_job":
            run_job(run_canary, canary=Canary.model_validate_json, report=Path, batch_size=json.loads)
        case "canary_verdict":
            run_job(judge_canaries, reports=lambda text: list(map(Path, json.loads(text))), verdict=Path)
        case "generate_shard":
            sizes = {"batch_size": json.loads, "cache_mb": json.loads}
            run_job(generate_shard, shard=read_shard, piece=_read_piece, manifest=Path, **sizes)
        case "time_cells":
            run_job(time_cells, job=TimingJob.model_validate_json, manifest=Path)
        case "score_shard":
            run_job(score_in_own_process, shard=ScoreShard.model_validate_json, manifest=Path, run_code=json.loads)
        case "choose_settings":
            run_job(choose_settings, choosing=Choosing.model_validate_json, choice=Path)
        case "record":
            run_job(record_study, study=StudyRecord.model_validate_json)
        case "cells":
            run_job(gather_cells, record=Path)
        case "table":
            run_job(derive_table, record=Path, name=str)
        case "figure":
            run_job(draw_figure, record=Path, name=str)
        case "figure_data":
            run_job(write_figure_data, record=Path, file=str)
        case "workflow_figure":
            run_job(draw_workflow, record=Path, graph=str)
        case "summary":
            run_job(summarize, record=Path)
        case "chosen_table" | "chosen_figure" | "text_parts" | "typeset":
            run_job(write_part, record=Path, paper=Paper.model_validate_json, file=str)
        case "html_report":
            run_job(write_html_report, record=Path, config=Config.model_validate_json, snakefile=Path)
        case "zip":
            run_job(write_archive, record=Path, config=Config.model_validate_json)
        case "site_pages":
            run_job(study_site, record=Path)
        case _:
            sys.exit(f"{__file__} has no job for the rule {rule}.")


if __name__ == "__main__":
    run(sys.argv.pop(1))
