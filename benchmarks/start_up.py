"""Commands that should answer at once."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import yaml

from benchmarks.timing import Clock, Row
from care_eval.planning.config_file import parse_config
from care_eval.planning.plan import plan_study

ROOT = Path(__file__).resolve().parents[1]
REPEATS = 5
RUN = "care_eval run --model markov --tasks sotu_prefix --steps 8 16 --samples 20 --generate_tokens 16"


def repeated(work: str, folder: str, *command: str) -> Row:
    """`python -m COMMAND`, after a first run that is not timed."""
    clocks = [Clock() for _ in range(1 + REPEATS)]
    for clock in clocks:
        with clock.running():
            subprocess.run([sys.executable, "-m", *command], cwd=folder, check=True, capture_output=True)
    times = [clock.seconds for clock in clocks[1:]]
    return Row(work, f"{min(times):.2f} to {max(times):.2f} s in {REPEATS} runs", f"{median(times):.2f} s")


def rows() -> Iterator[Row]:
    config = yaml.safe_load((ROOT / "config.yaml").read_text())
    with TemporaryDirectory() as folder:
        yield repeated("`care-eval --help`", folder, "care_eval", "--help")
        yield repeated("`care-eval run` with its 48 cells done", folder, *RUN.split())
        Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
        work = f"`snakemake -n` on the paper's {len(plan_study(parse_config(config), 'paper').work)} cells"
        yield repeated(work, folder, "snakemake", "--dry-run", "--snakefile", str(ROOT / "Snakefile"))
