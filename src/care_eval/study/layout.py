"""Where files lie. A stem or a name may be a Snakemake wildcard."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from care_eval.errors import UserError
from care_eval.study.cells import Cell
from care_eval.study.keys import STAGE_VERSIONS, digest, slug
from care_eval.study.shards import Scoring
from care_eval.study.specs import Corpus, PromptSet

PACKAGE = Path(__file__).resolve().parents[1]
#: The likelihoods of endings are saved this many items at a time, so a kill loses no more.
ITEMS_PER_FILE = 16
#: The submissions that the workflow's sites show.
SUBMISSIONS = Path("submissions")
#: A store's record of a download has this key unless an earlier release wrote it.
FOLLOWS_CONVENTIONS = "follows_conventions"


def pipeline_folder() -> Path:
    """Where the Snakefile is: inside an installed wheel, or at the root of a clone."""
    return PACKAGE / "pipeline" if (PACKAGE / "pipeline").is_dir() else PACKAGE.parents[1]


def stays_inside(relative: str) -> bool:
    return not ({"", ".."} & set(relative.split("/")) or "\\" in relative or "\0" in relative)


@dataclass(frozen=True)
class StorePaths:
    root: Path

    def relative(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix()

    def inside(self, relative: str) -> Path:
        """A path that a stored file names, which may have come from anyone."""
        if not stays_inside(relative):
            raise UserError(f"The store {self.root} names {relative!r}, which lies outside it. Do not use it.")
        return self.root / relative

    def revision(self, source: str, declared: str | None) -> Path:
        stem = f"{slug(source)}-{digest(source, declared)}"
        return self.root / "revisions" / f"{stem}.json"

    def chain(self, corpus: Corpus) -> Path:
        return self.root / "chains" / f"{corpus.task}-{digest(STAGE_VERSIONS['prompts'], corpus.key)}.parquet"

    def prompts(self, stem: str) -> Path:
        return self.root / "prompts" / f"{stem}.parquet"

    def samples(self, cell: Cell) -> Path:
        return self.root / "samples" / f"{cell.stem}.parquet"

    def budget(self, cell: Cell) -> Path:
        return self.root / "budgets" / f"{cell.stem}.json"

    def choices(self, prompts: PromptSet, draws: int, items: int) -> list[Path]:
        folder = self.root / "choices" / f"{prompts.stem}-{digest(STAGE_VERSIONS['samples'], draws)}"
        return [folder / f"{start}.parquet" for start in range(0, items if draws else 0, ITEMS_PER_FILE)]

    def parts(self, cell: Cell) -> Path:
        return self.root / "parts" / cell.key

    def lock(self, name: str) -> Path:
        return self.root / "locks" / f"{slug(name)}.lock"

    def readings(self, kind: str, scorer_stem: str, texts_key: str) -> Path:
        return self.root / kind / scorer_stem / f"{texts_key}.parquet"

    def scores(self, cell: Cell, scoring: Scoring) -> Path:
        return self.root / "scores" / f"{cell.stem}-{scoring.key}.parquet"

    def decoys(self, prompts: PromptSet, scoring: Scoring) -> Path:
        return self.root / "decoys" / f"{prompts.stem}-{scoring.key}.parquet"

    def samples_behind(self, scores: Path) -> Path:
        name = f"{scores.stem.rpartition('-')[0]}.parquet"
        return self.root / "samples" / scores.relative_to(self.root / "scores").with_name(name)

    def trial(self, stem: str, place: str) -> Path:
        return self.root / "canary" / f"{stem}-{place}.json"

    def manifest(self, stage: str, stem: str) -> Path:
        return self.inside(f"manifests/{stage}/{stem}.json")


@dataclass(frozen=True)
class Layout:
    """The folders of a clone, or those under one `outputs` folder."""

    outputs: Path | None = None
    clone: Path = Path()

    @classmethod
    def around(cls, folder: Path) -> "Layout":
        """`folder` is that of a `care-eval run`, or results/STUDY of a clone."""
        whole = folder.resolve()
        in_clone = (
            whole.parent.name == "results" and not (folder / "store").exists() and not (folder / "figures").exists()
        )
        return cls(clone=whole.parents[1]) if in_clone else cls(folder)

    @property
    def store(self) -> StorePaths:
        return StorePaths((self.outputs or self.clone / "results") / "store")

    @property
    def logs(self) -> Path:
        return (self.outputs or self.clone) / "logs"

    def results(self, study: str) -> Path:
        return self.outputs or self.clone / "results" / study

    def study_logs(self, study: str) -> Path:
        return self.logs / "study" if self.outputs else self.logs / "studies" / study

    def journal(self, study: str, of: str) -> Path:
        """That of the study's last `workflow`, or of the `command` that started it."""
        return self.study_logs(study) / f"last-{of}.jsonl"

    def record(self, study: str, key: str) -> Path:
        return self.results(study) / "provenance" / f"study-{key}.json"

    def stored_record(self, study: str) -> Path:
        """Finds the record of whichever grid was run last. It does not exist if none was."""
        unnamed = self.record(study, "*")
        return max(unnamed.parent.glob(unnamed.name), default=unnamed)

    def choice(self, study: str, key: str) -> Path:
        return self.results(study) / "provenance" / f"choice-{key}.json"

    def checksums(self, study: str) -> Path:
        return self.results(study) / "provenance" / "checksums.json"

    def paper_choice(self, study: str, part: str) -> Path:
        return self.results(study) / "provenance" / "paper" / f"{part}.json"

    def study_lock(self, study: str) -> Path:
        return self.store.lock("study") if self.outputs else Path(".snakemake", "studies", f"{study}.lock")

    def summary(self, study: str) -> Path:
        return self.results(study) / "summary.txt"

    def archive(self, study: str) -> Path:
        return self.results(study) / "archive.zip"

    def report(self, study: str) -> Path:
        return self.results(study) / "report.html"

    def paper(self, study: str, file: str = "") -> Path:
        return self.results(study) / "paper" / file

    def site(self, study: str) -> Path:
        return self.results(study) / "site" / "index.html"

    def table(self, study: str, name: str, suffix: str = "parquet") -> Path:
        return self.results(study) / "tables" / f"{name}.{suffix}"

    def figure(self, study: str, name: str) -> Path:
        return (self.outputs / "figures" if self.outputs else self.clone / "figures" / study) / f"{name}.pdf"

    def figure_data(self, study: str, file: str) -> Path:
        return self.results(study) / "tables" / file

    def rule_graph(self, study: str) -> Path:
        return self.results(study) / "provenance" / "rule_graph.json"

    def whereabouts(self, study: str) -> str:
        folders = {
            "Samples": self.store.root / "samples",
            "Tables": self.table(study, "cells").parent,
            "Figures": self.figure(study, "pareto").parent,
        }
        return "".join(f"\n{what + ':':9}{folder}" for what, folder in folders.items())


def caption_file(exhibit: Path) -> Path:
    """Beside a table's or a figure's file."""
    return exhibit.with_suffix(".caption.tex")


def caption_files(files: Iterable[Path]) -> list[Path]:
    """Only tables and figures have a caption."""
    return [caption_file(file) for file in files if file.suffix in (".tex", ".pdf")]
