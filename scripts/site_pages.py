from pathlib import Path

from care_eval.site.build import study_site
from care_eval.stages.job import run_job

if __name__ == "__main__":
    run_job(study_site, record=Path)
