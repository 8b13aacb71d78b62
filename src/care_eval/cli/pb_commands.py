"""The commands of `pb`: one runs ParallelBench's flags as a study, and the other reads its result files."""

import math
import re
import secrets
import sys
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import Field, ValidationError

from care_eval.cli.parsing import key_values
from care_eval.cli.study_commands import show_run
from care_eval.deferred import deferred_imports
from care_eval.errors import UserError, unknown_name
from care_eval.planning.config_file import parse_config
from care_eval.planning.options import WorkflowOptions
from care_eval.planning.products import caption
from care_eval.planning.registry import Registry
from care_eval.protocols.parallelbench.marks import outputs_of
from care_eval.protocols.parallelbench.names import ADAPTIVE, GROUPS, PB_BUNDLES, PB_TASKS, PREFIX, TOP_K, edition_of
from care_eval.protocols.parallelbench.pbx import curve, usable
from care_eval.protocols.parallelbench.result_files import PARAMETERS, UPSTREAM_STEPS, read_results, write_results
from care_eval.protocols.parallelbench.tables import MEASURES, parallelbench_table, ranked
from care_eval.report.tables import as_csv, as_text, readable_table
from care_eval.runner.last_study import STUDY
from care_eval.runner.launch import run_workflow
from care_eval.store.files import read_table
from care_eval.store.ownership import Ledger
from care_eval.study.declarations.task import GENERATED
from care_eval.study.fields import Count, Section, Temperature, describe_mistake
from care_eval.study.fingerprints import absolute
from care_eval.study.layout import Layout, stays_inside

with deferred_imports():
    from care_eval.protocols.parallelbench import speed_quality

_ALL_ITEMS, _USUAL_ITEMS = 10_000, 100
_EXPORTED = ("model", "task", *PARAMETERS, "score", "score_strict", *MEASURES, "n_samples", "results_file")
_LEGEND = "PBx is the most tokens per step at a mean score of x, with its 95% bootstrap interval; - means never."


class Generation(Section):
    """The keys of --gen_kwargs."""

    unmasking: str = "random"
    k: Count | None = None
    steps: Count | None = None
    block_length: Count | None = None
    max_tokens: Count | None = None
    temperature: Temperature = 0
    alg_temp: Temperature = 0
    alg_threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    alg_factor: Annotated[float, Field(gt=0)] | None = None


def eval_command(**flags: Any) -> int:
    given, tasks = _generation(flags.get("gen_kwargs", [])), _tasks(flags["tasks"])
    model = _model(flags["model"], flags["model_args"])
    run_name = flags.get("run_name") or f"{datetime.now():%Y%m%d_%H%M%S}_{secrets.token_hex(2)}"
    if not stays_inside(run_name) or "/" in run_name:
        raise UserError(f"--run_name must be the name of one folder, not {run_name!r}.")
    if flags.get("num_fewshot") not in (None, 1, max(GROUPS[PB_TASKS[task][0]].shots for task in tasks)):
        raise UserError(
            "The list and puzzle tasks have one worked example, and the text tasks none. Give --num_fewshot 1."
        )
    grids = _grids(flags, model, given, tasks)
    study = {"grids": grids, "languagetool": flags.get("languagetool"), "products": ["parallelbench", "pbx"]}
    batch_size = None if flags["batch_size"].startswith("auto") else flags["batch_size"]
    config = {"studies": {STUDY: study}, "batch_size": batch_size, "resources": {"allow_cpu": flags["allow_cpu"]}}
    models_folder = flags["output_path"].expanduser() / model.replace("/", "__").lstrip(".")
    folder = models_folder / given.unmasking / _setting(given, grids)
    # Each setting has outputs of its own, so that a sweep can run side by side.
    layout = Layout(folder / "care-eval")
    options = WorkflowOptions.of(
        {"outputs": layout.outputs, "cores": flags.get("cores"), "profile": flags.get("profile")}
    )
    if status := show_run(lambda: run_workflow(parse_config(config, "pb eval"), options)):
        return status

    cells = read_table(layout.table(STUDY, "cells"))[0].to_pandas()
    samples = {cell["task"]: _samples(layout, cell) for cell in cells.to_dict("records") if flags["log_samples"]}
    print(f"Results: {write_results(folder / run_name, model, parallelbench_table(cells), samples)}")
    return 0


def _grids(flags: dict[str, Any], model: str, given: Generation, tasks: list[str]) -> list[dict[str, Any]]:
    """One for each length that the tasks have."""
    registry, data, dream_counts = Registry(), flags.get("data"), False
    if data and data != GENERATED:
        data = absolute(data)
        if edition_of(Path(data)) == "2025":
            dream_counts = flags["model"] == f"{PREFIX}dream" or registry.resolve(model).family == "dream"
    limit = flags.get("limit", _ALL_ITEMS)
    shared = {
        "models": [registry.portable(model)],
        "data": data,
        "seeds": [flags["seed"].partition(",")[0]],
        "samples": math.ceil(round(limit * _USUAL_ITEMS, 6)) if 0 < limit < 1 else limit,
        "unmask_temp": given.alg_temp,
        "token_temp": given.temperature,
    }
    by_length = defaultdict(list)
    for task in tasks:
        by_length[given.max_tokens or GROUPS[PB_TASKS[task][0]].max_tokens].append(task)
    return [
        shared | _decoding(given, length, max(by_length), dream_counts) | {"tasks": own}
        for length, own in by_length.items()
    ]


def _pairs(texts: Iterable[str], flag: str) -> dict[str, str]:
    return key_values(filter(str.strip, ",".join(texts).split(",")), flag)


def _generation(texts: list[str]) -> Generation:
    try:
        if len(texts) == 1 and texts[0].lstrip().startswith("{"):
            given = Generation.model_validate_json(texts[0])
        else:
            given = Generation.model_validate(_pairs(texts, "gen_kwargs"))
    except ValidationError as error:
        raise UserError(f"--gen_kwargs: {describe_mistake(error)}") from None
    if given.unmasking not in (*TOP_K, *ADAPTIVE):
        raise unknown_name("unmasking", given.unmasking, [*TOP_K, *ADAPTIVE])
    if given.unmasking in ADAPTIVE and getattr(given, ADAPTIVE[given.unmasking]) is None:
        raise UserError(f"{given.unmasking} needs {ADAPTIVE[given.unmasking]} in --gen_kwargs.")
    return given


def _tasks(texts: list[str]) -> list[str]:
    names = [name for text in texts for name in re.split(r"[,\s]+", text) if name]
    if unknown := [name for name in names or [""] if name not in (*PB_TASKS, *PB_BUNDLES)]:
        raise unknown_name("task", unknown[0], [*PB_BUNDLES, *PB_TASKS], "`care-eval list` has them all.")
    return list(dict.fromkeys(task for name in names for task in PB_BUNDLES.get(name, [name])))


def _model(model: str, model_args: str) -> str:
    options = _pairs([model_args], "model_args")
    if unknown := options.keys() - {"model_path", "trust_remote_code", "dtype"}:
        raise unknown_name("key of --model_args", min(unknown), ["model_path"])
    if "dtype" in options:
        _warn("dtype is not used: a GPU runs in bfloat16, and a CPU in float32.")
    if "model_path" not in options and model.startswith(PREFIX):
        raise UserError(f"{model} needs --model_args model_path=HUB_ID_OR_FOLDER.")
    return options.get("model_path") or model


def _decoding(given: Generation, length: int, longest: int, dream_counts: bool) -> dict[str, Any]:
    block = min(given.block_length or length, length)
    if block != (given.block_length or length):
        _warn(f"block_length {given.block_length} exceeds {length} tokens, so there is one block.")
    if length % block:
        raise UserError(f"block_length must divide max_tokens, but they are {block} and {length}.")
    settings = []
    # The strategy is spelt alike for all tasks of the run, so that they make one PBx.
    if given.block_length and given.block_length < longest:
        settings.append(f"block={given.block_length}")
    if given.unmasking in ADAPTIVE:
        steps, name = length, ADAPTIVE[given.unmasking]
        settings.append(f"{name}={getattr(given, name)}")
    else:
        if given.k is not None and given.steps is None and length % given.k:
            raise UserError(f"k must divide max_tokens, but they are {given.k} and {length}.")
        steps = given.steps or (UPSTREAM_STEPS if given.k is None else length // given.k)
        if steps % (length // block):
            raise UserError(f"The {length // block} blocks must divide the steps, which are {steps}.")
        if dream_counts and given.unmasking != "origin":
            settings.append("dream_counts=true")
    name = given.unmasking if given.unmasking == "origin" else f"pb_{given.unmasking}"
    return {"strategies": [f"{name}:{','.join(settings)}"], "steps": steps, "generate_tokens": length}


def _setting(given: Generation, grids: list[dict[str, Any]]) -> str:
    """The name of a setting's folder, such as k4 or t0.9."""
    if given.unmasking in ADAPTIVE:
        name = ADAPTIVE[given.unmasking]
        return f"{name.removeprefix('alg_')[0]}{getattr(given, name)}"
    speeds = {max(1, grid["generate_tokens"] / grid["steps"]) for grid in grids}
    return f"k{speeds.pop():g}" if len(speeds) == 1 else f"s{grids[0]['steps']}"


def _samples(layout: Layout, cell: dict[str, Any]) -> list[dict[str, Any]]:
    samples = read_table(layout.store.inside(cell["samples_file"]))[0]
    scores = [None] * len(samples) if pd.isna(cell["score"]) else [100 * score for score in cell["item_scores"]]
    outputs = [answer.text for answer in outputs_of(samples, cell["task"], cell["edition"])]
    rows = zip(samples.to_pylist(), outputs, scores, cell["item_speeds"], strict=True)
    return [
        {"doc_id": row["prompt_id"], "arguments": row["prefix"], "resps": [[output]], "filtered_resps": [output]}
        | {"score": score, "nfe": row["nfe"], "tokens_per_step": speed}
        for row, output, score, speed in rows
    ]


def analyze_command(
    view: str, folder: Path, all_runs: bool, sort: str, export: Path | None = None, figure: Path | None = None
) -> int:
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Give the --output_path of `pb eval`.")
    order = [name.strip() for name in sort.split(",")]
    if unknown := [name for name in order if name not in _EXPORTED]:
        raise unknown_name("column", unknown[0], _EXPORTED)
    rows = read_results(folder, all_runs, _warn)
    if rows.empty:
        print(f"error: {folder} holds no results_*.json with a result.", file=sys.stderr)
        return 1
    rows = rows.assign(method=rows["unmasking"]).sort_values(order, kind="stable")
    counted, board = usable(rows), ranked(rows, ("model", "method"))
    if len(counted) < len(rows):
        _warn(f"PBx leaves out {len(rows) - len(counted)} of {len(rows)} rows: groups, unscored or of unknown methods.")
    if view == "best":
        board = board.drop_duplicates("model")

    if figure is not None:
        with Ledger.beside(figure).replacing(figure) as temporary:
            speed_quality.save(temporary, rows, caption("figure", "speed_quality"))
    if export is not None:
        detail = rows.assign(block_length=rows["block_length"].fillna(rows["max_tokens"]))[list(_EXPORTED)]
        Ledger.beside(export).write(export, as_csv(detail if view == "detail" else board))
        for notes in board.get("notes", []):
            _warn(notes)
        print(f"Wrote {export}.")
        return 0
    sections = readable_table("pbx", board)
    if view == "detail":
        means = [curve(own).assign(model=model) for model, own in counted.groupby("model")]
        details = readable_table("parallelbench", rows), *(readable_table("pb_means", table) for table in means)
        sections = [*(section for part in details for section in part), *sections]
    print(as_text(sections), _LEGEND, sep="\n\n")
    return 0


def _warn(message: str) -> None:
    if message:
        print(f"warning: {message}", file=sys.stderr)
