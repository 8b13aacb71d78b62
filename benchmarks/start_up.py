"""Commands that should answer at once."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from benchmarks.timing import ROOT, Row, python, repeated
from care_eval.planning.config_file import parse_config
from care_eval.planning.plan import plan_study

REPEATS = 5
RUN = "care_eval run --model markov --tasks sotu_prefix --steps 8 16 --samples 20 --generate_tokens 16"


def _command(work: str, folder: str, *arguments: str) -> Row:
    return repeated(work, lambda _: python(folder, *arguments), REPEATS)


def rows() -> Iterator[Row]:
    config = yaml.safe_load((ROOT / "config.yaml").read_text())
    with TemporaryDirectory() as folder:
        yield _command("`care-eval --help`", folder, "care_eval", "--help")
        yield _command("`care-eval run` with its 48 cells done", folder, *RUN.split())
        Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
        work = f"`snakemake -n` on the paper's {len(plan_study(parse_config(config), 'paper').work)} cells"
        yield _command(work, folder, "snakemake", "--dry-run", "--snakefile", str(ROOT / "Snakefile"))
