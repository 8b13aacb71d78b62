"""What a researcher waits for: a small study, each try of a plug-in, and the plan of the paper."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import ROOT, Row, python, repeated

ROUNDS = 3
STUDY = (
    "run --model markov --tasks sotu_prefix --strategy none random high_entropy --steps 16 32 --unmask_temp 0 0.25 "
    "--seeds 3 --samples 24 --prefix_tokens 8 --generate_tokens 32"
)
TRY = (
    "run --model markov --tasks sotu_prefix --plugin regret.py --strategy none regret --nfe 24 --unmask_temp 0.25 "
    "--seeds 3 --samples 100 --prefix_tokens 8 --generate_tokens 32 --products compute_matched pareto",
    "compare regret none",
)


def small_study(folder: str, number: int) -> None:
    python(folder, "care_eval", *STUDY.split(), "--outputs", f"study{number}")


def try_plugin(folder: str, number: int) -> None:
    """The plug-in is the tutorial's, with another fraction each time."""
    plugin = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)[0]
    Path(folder, "regret.py").write_text(plugin.replace("fraction = 0.1 ", f"fraction = 0.1{number} "))
    for command in TRY:
        python(folder, "care_eval", *command.split(), "--outputs", "out")


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        yield repeated("A study of 36 cells, with all tables and figures", partial(small_study, folder), ROUNDS)
        yield repeated("The same command again", lambda _: small_study(folder, 0), ROUNDS)
        yield repeated("Edit the tutorial's plug-in, `run`, `compare`", partial(try_plugin, folder), ROUNDS)
        plan = "care_eval", "plan", "--configfile", str(ROOT / "config.yaml")
        yield repeated("`care-eval plan` for the paper", lambda _: python(folder, *plan), ROUNDS)
