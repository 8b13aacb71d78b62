"""ParallelBench's tables, from a study's cells or from upstream's result files, with its known defects flagged."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from care_eval.analysis.groups import join_notes
from care_eval.protocols.parallelbench.names import ADAPTIVE, GROUPS, PB_BUNDLES, PB_TASKS, TEXT_TASKS, corpus_label
from care_eval.protocols.parallelbench.pbx import LEVELS, aup, curve, pb_intervals, pb_scores, usable
from care_eval.report.tables import Subtable, cut_off_notes, readable_table
from care_eval.study.declarations.axis import optional_in
from care_eval.study.declarations.task import GENERATED
from care_eval.study.strategies import STRATEGIES, parse_strategy

#: Upstream gives these as percentages.
SCORES = (
    *("score", "score_strict", "grammar_score", "rouge1_score", "rouge2_score", "rougeL_score"),
    *("inv_bleu_score", "bertscore_score", "inclusion_score"),
)
MEASURES = ("nfe", "tokens_per_step", "input_length", "output_length")
#: Upstream's PBx merges runs that differ only in these.
UNSWEPT = ("block_length", "temperature", "alg_temp")
_KEPT = ("model", "task", "edition", "seed", "steps", "ambiguous", "languagetool_version", "item_scores", "item_speeds")
_PADDED_BELOW = 0.9


def parallelbench_table(cells: pd.DataFrame) -> pd.DataFrame:
    """A row per cell, in upstream's terms."""
    cells = cells[cells["task"].isin(PB_TASKS)].reset_index(drop=True)
    percentages = 100 * cells.reindex(columns=list(SCORES)).astype(float)
    rows = cells.reindex(columns=[*_KEPT, *optional_in(cells), *MEASURES]).join(percentages)
    rows = rows.join(pd.DataFrame(map(_method, cells["strategy"])))
    rows["max_tokens"], rows["n_samples"] = cells["generate_tokens"], cells["n"]
    rows["temperature"], rows["alg_temp"] = cells["token_temp"], cells["unmask_temp"]
    rows["k"] = (rows["max_tokens"] / rows[["steps", "max_tokens"]].min(axis=1)).mask(rows["unmasking"].isin(ADAPTIVE))
    rows["notes"] = cells["score"].isna().map({True: "not scored: grammar needs a LanguageTool server", False: ""})
    return rows


def pbx_table(cells: pd.DataFrame) -> pd.DataFrame:
    """Unlike upstream's, it keeps editions, block lengths and temperatures apart."""
    return ranked(parallelbench_table(cells), ("model", "edition", "method", *UNSWEPT, *optional_in(cells)))


def ranked(rows: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """A row for each value of the keys, sorted by PB80 with undefined values last, and then by the keys."""
    groups, entries = dict(iter(usable(rows).groupby(list(keys), dropna=False))), []
    curves = {key: curve(own) for key, own in groups.items()}
    items = {key: (set(own["task"]), editions_in(own)) for key, own in groups.items()}
    for key, own in groups.items():
        y_max = max(curves[other]["score"].max() for other in groups if items[other] == items[key])
        # For AUP, speed is all the canvases' tokens over all passes.
        points = zip(curves[key]["max_tokens"] / curves[key]["nfe"], curves[key]["score"], strict=True)
        entry = dict(zip(keys, key, strict=True), tasks=own["task"].nunique()) | pb_scores(own) | pb_intervals(own)
        entries.append(entry | {"AUP": aup(points, y_max), "y_max": y_max, "notes": join_notes(*defects(own))})
    table = pd.DataFrame(entries) if entries else pd.DataFrame(columns=[*keys, *(f"PB{level}" for level in LEVELS)])
    return table.sort_values("PB80", ascending=False, kind="stable", ignore_index=True)


def defects(rows: pd.DataFrame) -> Iterator[str]:
    """What a reader of one PBx should know, from the usable rows behind it."""
    tasks, editions = set(rows["task"]), editions_in(rows)

    def values(column: str) -> pd.Series:
        return pd.to_numeric(rows.get(column, pd.Series(math.nan, rows.index)), errors="coerce")

    if GENERATED in editions:
        yield "the items are our own, so this is not comparable with ParallelBench"
    if len(editions) > 1:
        yield f"the editions {' and '.join(sorted(editions))} are averaged together, though their numbers differ"
    if len(covered := tasks & PB_TASKS.keys()) < len(PB_TASKS):
        yield f"covers {len(covered)} of the {len(PB_TASKS)} tasks"
    if "parallelbench_waiting_line_sort" in tasks and editions != {GENERATED}:
        yield "sort asks for order by last name, but its key sorts by first name"
    if tasks & {*TEXT_TASKS} and "2026" in editions:
        yield "in the 2026 edition, any grammatical sentence earns a text task's full score"
    if rows.groupby("setting")["task"].agg(frozenset).nunique() > 1:
        yield "the settings cover different tasks, so their means do not compare"
    if merged := [name for name in UNSWEPT if values(name).fillna(0).groupby(rows["task"]).nunique().max() > 1]:
        yield f"runs that differ in {' and '.join(merged)} are averaged together"
    if counted := sorted(tasks & PB_BUNDLES.keys()):
        yield f"the group row {counted[0]} counts as a task, because max_tokens was in gen_kwargs"
    if (share := (values("output_length") / rows["max_tokens"]).mean()) < _PADDED_BELOW:
        yield f"tokens per step count padding: the answers fill {share:.0%} of the canvas"
    usual = rows["task"].map({task: GROUPS[group].max_tokens for task, (group, _) in PB_TASKS.items()})
    if (usual.notna() & (usual != rows["max_tokens"])).any():
        yield "max_tokens is not the task's own, which changes tokens per step"
    if (rows["has_fixed_pace"] & (rows["setting"] < 1)).any():
        yield "steps exceed max_tokens, so k counts as below 1, though every pass committed a token"
    if (rows["has_fixed_pace"] & (values("nfe") > 1.5 * values("steps"))).any():
        yield "a step takes more than one pass, as with guidance, so k overstates the tokens per pass"
    if (ambiguous := values("ambiguous").max()) > 0:
        yield f"{ambiguous:.0%} of the Sudokus have several solutions, of which one is accepted"
    elif math.isnan(ambiguous) and "parallelbench_puzzles_sudoku_n4" in tasks:
        yield "a 2026 Sudoku may have several solutions, of which one is accepted"
    if (values("block_length") > rows["max_tokens"]).any():
        yield "block_length exceeds max_tokens, which breaks upstream's rule that it divide them"
    if "languagetool_version" in rows and rows["languagetool_version"].nunique() > 1:
        yield "several versions of LanguageTool scored these"
    if not rows["has_fixed_pace"].any() and curve(rows)["score"].iloc[-1] >= min(LEVELS):
        yield "the fastest setting still reaches a level, whose PBx is then only a lower bound"
    if "item_scores" not in rows or rows["item_scores"].isna().any():
        yield "without per-item scores, the intervals take settings for independent and speeds for exact"


def editions_in(rows: pd.DataFrame) -> set[str]:
    """Upstream's own files name none, and only the 2026 edition writes them."""
    return set(rows["edition"].fillna("2026")) if "edition" in rows else {"2026"}


def _method(strategy: str) -> dict[str, Any]:
    """Upstream's name and settings, and as `method` what stays the same along one curve."""
    spec = parse_strategy(strategy)
    known = spec.built_in and not spec.is_twin and not spec.order
    name, settings = (spec.name, dict(spec.settings)) if known else (strategy, {})
    if not name.startswith("pb_") and name != "origin":
        # Our `random` and `left_to_right` are not upstream's.
        return {"unmasking": f"care-eval {strategy}", "method": strategy, "block_length": settings.get("block", 0)}
    name, swept = name.removeprefix("pb_"), {key: settings.pop(key, math.nan) for key in ADAPTIVE.values()}
    block = settings.pop("block", 0)
    method = ":".join([name, *(f"{key}={value}" for key, value in settings.items() if value)])
    return {"unmasking": name, "method": method, "block_length": block, **swept}


def strategy_of(method: str) -> str:
    """Our name for one of upstream's methods, whose `random` is not ours."""
    name, *settings = method.split(":")
    name = f"pb_{name}" if f"pb_{name}" in STRATEGIES else name
    return f"{name}:{','.join(settings)}" if settings else name


def in_our_terms(table: pd.DataFrame) -> pd.DataFrame:
    """A setting that no row uses goes unsaid."""
    is_ours = table.get("unmasking", pd.Series("", table.index)).str.startswith("care-eval ")
    unused = [name for name in UNSWEPT if name in table and not table[name].any()]
    table = table.drop(columns=unused).replace({"block_length": {0: math.nan}})
    if "edition" in table:
        table["edition"] = table["edition"].map(corpus_label, na_action="ignore")
    return table.assign(method=table["method"].where(is_ours, table["method"].map(strategy_of)))


def summarize(cells: pd.DataFrame) -> tuple[list[Subtable], pd.DataFrame]:
    """Each task is a setting of its own, so these tables say it shorter than the summary would."""
    rows = parallelbench_table(cells)
    sections = readable_table("parallelbench", rows) if len(rows) <= len(PB_TASKS) else []
    sections += readable_table("pbx", pbx_table(cells))
    is_ours = cells["task"].isin(PB_TASKS)
    if sections:
        sections[-1].footnotes.extend(cut_off_notes(cells[is_ours]))
    return sections, cells[~is_ours]
