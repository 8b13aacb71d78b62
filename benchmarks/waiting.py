"""What a researcher waits for: a small study, and each try of a plug-in."""

import re
from collections.abc import Iterator

from benchmarks.timing import Row
from benchmarks.trees import ROOT, Tree, race, trees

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


def small_study(tree: Tree, number: int) -> None:
    tree.python("-m", "care_eval", *STUDY.split(), "--outputs", f"study{number}")


def try_plugin(tree: Tree, number: int) -> None:
    """The tutorial's, with another fraction. The commands are ones that the release has too."""
    plugin = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)[0]
    (tree.root / "regret.py").write_text(plugin.replace("fraction = 0.1 ", f"fraction = 0.1{number + 1} "))
    for command in TRY:
        tree.python("-m", "care_eval", *command.split(), "--outputs", "out")


def rows() -> Iterator[Row]:
    with trees() as both:
        for tree in both:
            try_plugin(tree, -1)
        yield race("A study of 36 cells, with all tables and figures", both, small_study, ROUNDS)
        yield race("Edit the tutorial's plug-in, `run`, `compare`", both, try_plugin, ROUNDS)
