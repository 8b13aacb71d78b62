from pathlib import Path

from care_eval.stages.job import run_job
from care_eval.stages.site import study_site

if __name__ == "__main__":
    run_job(study_site, record=Path)
