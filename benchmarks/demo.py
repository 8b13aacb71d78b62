"""`make demo`, after the install and the downloads. Each tree runs its own demo."""

from collections.abc import Iterator

from benchmarks.timing import Row
from benchmarks.trees import Tree, race, trees
from care_eval.models.downloads import download_model
from care_eval.planning.registry import Registry


def demo(tree: Tree, _: int) -> None:
    tree.python("-m", *(("snakemake", "demo") if tree.is_release else ("care_eval.cli.demo_command",)))


def rows() -> Iterator[Row]:
    for name in ("roberta-base", "distilgpt2"):
        download_model(Registry().resolve(name), None)
    with trees() as both:
        yield race("`make demo`", both, demo)
