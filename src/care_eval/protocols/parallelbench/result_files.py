"""ParallelBench's result files, in upstream's layout."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from care_eval.protocols.parallelbench.names import ADAPTIVE
from care_eval.protocols.parallelbench.tables import MEASURES, SCORES, UNSWEPT
from care_eval.store.ownership import Ledger

PARAMETERS = ("unmasking", "k", "steps", "max_tokens", *UNSWEPT, *ADAPTIVE.values())
_OWN = ("edition", "ambiguous", "languagetool_version")
UPSTREAM_STEPS = 128
_TIMESTAMP = re.compile(r"\d{8}_\d{6}")


def write_results(folder: Path, model: str, rows: pd.DataFrame, samples: Mapping[str, Sequence[Any]]) -> Path:
    """`rows` has one for each task. What upstream has no place for stands under `care_eval`."""
    by_task = {row["task"]: row.dropna().to_dict() for _, row in rows.iterrows()}
    results, configs, counts, own = {}, {}, {}, {}
    for task, row in by_task.items():
        parameters = {name: row[name] for name in PARAMETERS if name in row}
        parameters["block_length"] = row["block_length"] or row["max_tokens"]
        results[task] = {"alias": task} | {f"{name},none": row[name] for name in (*SCORES, *MEASURES) if name in row}
        configs[task], counts[task] = {"generation_kwargs": parameters}, {"effective": row["n_samples"]}
        own[task] = {name: row[name] for name in (*_OWN, "item_scores", "item_speeds") if name in row}
    content = {
        "model_name": model,
        "results": results,
        "configs": configs,
        "n-samples": counts,
        "config": {"model": model, "gen_kwargs": {}},
        "care_eval": own,
    }
    for task, lines in samples.items():
        file = folder / f"samples_{task}.jsonl"
        Ledger.beside(file).write(file, "".join(json.dumps(line) + "\n" for line in lines))
    words = zip(*(task.split("_") for task in by_task), strict=False)
    shared = "_".join(same[0] for same in takewhile(lambda same: len(set(same)) == 1, words))
    path = folder / f"results_{shared}.json"
    Ledger.beside(path).write(path, json.dumps(content, indent=2, allow_nan=False, default=list) + "\n")
    return path


def read_results(root: Path, all_runs: bool, warn: Callable[[str], None]) -> pd.DataFrame:
    """A row per file and task. Of each setting's runs it takes the last, and one named by its time before any other."""
    files = sorted(root.rglob("results_*.json"), key=lambda file: (bool(_TIMESTAMP.match(file.parent.name)), file))
    latest = {(file.absolute().parent.parent, file.name): file for file in files}
    rows: list[dict[str, Any]] = []
    for file in sorted(files if all_runs else latest.values()):
        try:
            rows += list(_rows(file))
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            warn(f"skipped {file}, which is no result file: {type(error).__name__}: {error}")
    return pd.DataFrame(rows)


def _rows(file: Path) -> Iterator[dict[str, Any]]:
    content = json.loads(file.read_bytes())
    config = content.get("config") or {}
    given = config.get("gen_kwargs") or {}
    given = dict(item.split("=", 1) for item in given.split(",") if item) if isinstance(given, str) else given
    for task, results in content["results"].items():
        options = (content.get("configs", {}).get(task, {}).get("generation_kwargs") or {}) | given
        options = options if "k" in options else {"steps": UPSTREAM_STEPS} | options
        row: dict[str, Any] = {"model": str(content.get("model_name") or config["model"]), "task": task}
        row |= {name: _number(options.get(name)) for name in PARAMETERS}
        row["unmasking"] = str(options.get("unmasking", "random"))
        row |= {name: _number(results.get(f"{name},none")) for name in (*SCORES[:2], *MEASURES)}
        row["n_samples"] = _number(content.get("n-samples", {}).get(task, {}).get("effective"))
        row["results_file"] = str(file)
        # One block is one block, whatever the task's length.
        row["block_length"] = math.nan if row["block_length"] == row["max_tokens"] else row["block_length"]
        own = content.get("care_eval", {}).get(task, {})
        row |= {name: own[name] for name in _OWN if name in own}
        yield row | {name: list(map(float, own[name])) for name in ("item_scores", "item_speeds") if own.get(name)}


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return math.nan
