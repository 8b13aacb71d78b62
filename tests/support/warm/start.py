"""The pipeline's start.py, for a warm process that holds the commands too."""

import runpy
import sys
from pathlib import Path

from care_eval.runner.warm import TOPICS

# First, so that asking for it loads no other.
others = dict(TOPICS)
TOPICS.clear()
TOPICS.update(module=["snakemake.cli", "smart_open", "care_eval.cli.main", "care_eval.api.running"], **others)
sys.path.append(str(Path(__file__).parents[2]))
runpy.run_path(str(Path(__file__).parents[3] / "scripts/start.py"), run_name="__main__")
