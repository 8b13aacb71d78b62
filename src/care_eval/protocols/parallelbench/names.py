"""ParallelBench's tasks and methods by name, and where a folder holds their items."""

from pathlib import Path
from typing import NamedTuple

from care_eval.errors import UserError
from care_eval.study.declarations.task import GENERATED

PREFIX = "parallelbench_"
HUB = "furiosa-ai/ParallelBench"

_LIST_EDITS = [f"{edit}_{where}" for edit in ("insert", "remove", "replace") for where in ("index", "random")]
_LEVELS = ("easy", "medium", "hard")


class Group(NamedTuple):
    names: tuple[str, ...]
    max_tokens: int
    shots: int
    #: Where the 2026 edition cuts an output.
    stop: str


GROUPS = {
    "waiting_line": Group(("copy", "reverse", "sort", "shuffle", *_LIST_EDITS), 32, 1, "\n\n"),
    "text_writing": Group(
        ("summarization", "paraphrasing", *(f"words_to_sentence_{n}" for n in _LEVELS)), 64, 0, "\n\n"
    ),
    "puzzles": Group(("latin_square_n4", "sudoku_n4"), 64, 1, "\n\n\n"),
}
#: Each task's group, and its name within that group.
PB_TASKS = {f"{PREFIX}{group}_{name}": (group, name) for group, info in GROUPS.items() for name in info.names}
#: The names that stand for several tasks.
PB_BUNDLES = {f"{PREFIX}{group}": tuple(task for task in PB_TASKS if PB_TASKS[task][0] == group) for group in GROUPS}
PB_BUNDLES[f"{PREFIX}all"] = tuple(PB_TASKS)
TEXT_TASKS = PB_BUNDLES[f"{PREFIX}text_writing"]

TOP_K = ("random", "left_to_right", "confidence_topk", "topk_margin", "entropy_topk", "origin")
#: The adaptive methods, each with the setting that it is swept over.
ADAPTIVE = {"confidence_threshold": "alg_threshold", "confidence_factor": "alg_factor"}

_STEMS_2025 = {
    "summarization": "paraphrase_summarize/samsum",
    "paraphrasing": "paraphrase_summarize/chatgpt-paraphrases",
    **{f"words_to_sentence_{level}": f"words_to_sentence/{level}" for level in _LEVELS},
    "latin_square_n4": "puzzle/latin_square_n4",
    "sudoku_n4": "puzzle/sudoku_n4_12",
}


def stem_of(task: str, edition: str) -> str:
    group, name = PB_TASKS[task]
    return _STEMS_2025[name] if edition == "2025" and name in _STEMS_2025 else f"{group}/{name}"


def corpus_label(edition: str) -> str:
    return "our own items, not comparable with ParallelBench" if edition == GENERATED else f"ParallelBench {edition}"


def edition_of(folder: Path) -> str:
    """Its subfolders tell. The list tasks have the same names in both, but only 2025's rows hold their examples."""
    if any((folder / stem).parent.is_dir() for stem in _STEMS_2025.values()):
        return "2025"
    if file := min(folder.glob("waiting_line/*.jsonl"), default=None):
        with file.open("rb") as rows:
            return "2025" if b'"icl_examples"' in rows.readline(2**20) else "2026"
    return "2026"


def locate(folder: Path, task: str) -> tuple[str, str | None, str]:
    """The file of items, that of the prompt's template unless the rows hold it, and the edition."""
    edition, (group, name) = edition_of(folder), PB_TASKS[task]
    stem = stem_of(task, edition)
    patterns = [f"{stem}.{suffix}" for suffix in ("jsonl", "jsonl.gz", "json", "parquet")] + [f"{group}-{name}/test*"]
    if file := next((found for pattern in patterns for found in sorted(folder.glob(pattern))), None):
        templates = file.with_name("task_config.yaml")
        return str(file), str(templates) if templates.is_file() else None, edition
    raise UserError(
        f"{folder} has neither {stem}.jsonl nor {group}-{name}/test*.parquet. Give the folder that holds "
        f"waiting_line, or `{GENERATED}` for items of our own."
    )
