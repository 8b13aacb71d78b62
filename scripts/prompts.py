from pathlib import Path

from care_eval.stages.job import run_job
from care_eval.stages.prepare import prepare_prompts
from care_eval.study.specs import PromptSet

if __name__ == "__main__":
    run_job(prepare_prompts, prompts=PromptSet.model_validate_json, manifest=Path)
