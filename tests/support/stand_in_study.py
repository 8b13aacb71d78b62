"""The study `paper` with made-up cells, since its real ones take GPUs. Its tables and figures are the real code's."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa

from care_eval.analysis.cells import cells_table
from care_eval.planning.config_file import parse_config, read_yaml
from care_eval.planning.plan import plan_study
from care_eval.stages.record import record_study
from care_eval.stages.report.tabulate import derive_table, save_table
from care_eval.store.files import write_table
from care_eval.study.layout import Layout
from support.cells import NULLS, OTHERS
from support.paths import ROOT

HUMAN = {"mauve_human": 0.96, "ppl_human": 21.0, "self_bleu_human": 0.012, "distinct_3_human": 0.95}
_TRACED = "samples/traced.parquet"
# These two are measured on the texts.
_OF_TEXTS = ("by_document", "decoys")


def stand_in_paper(outputs, is_kept=lambda prompts: True):
    """Writes the record and the tables into `outputs`."""
    plan, layout = plan_study(parse_config(read_yaml(ROOT / "config.yaml")), "paper"), Layout(outputs)
    built = tuple(name for name in plan.record.tables if name not in _OF_TEXTS)
    study = plan.record.model_copy(update={"tables": built, "score_shards": ()})
    record_study(layout, study)
    record = layout.record(study.name, study.key)
    shutil.copyfile(ROOT / "results/calibration/provenance/rule_graph.json", layout.rule_graph(study.name))
    traces = [["#" * (2 * step + 2) + "." * (126 - 2 * step) for step in range(64)]] * 10
    write_table(layout.store.inside(_TRACED), pa.table({"trace": traces}), {})
    cells = cells_table(_cells(cell for cell in plan.work if is_kept(cell.prompts)))
    save_table(layout, study.name, study.settings, "cells", cells, cells)
    for name in built[1:]:
        derive_table(layout, record, name)


def _cells(work):
    rows = {}
    for cell in work:
        length, budget = cell.prompts.generate_tokens, cell.limit.amount if cell.limit.is_budget else None
        a_step = 1.7 if cell.strategy.is_protocol_rule else 1
        most = length if a_step == 1 else 10_000
        steps = min(most, int(budget / a_step)) if budget else cell.steps
        at = cell.at(steps)
        row = rows.setdefault(at.key, _row(at, min(most, steps * a_step)))
        if budget is None:
            row["by_steps"] = True
            continue
        row["budgets"].append(budget)
        row["budget_strategies"].append(cell.strategy.text)
        row["saturated_budgets"] += [budget] if budget > most else []
    return pd.DataFrame(rows.values())


def _row(cell, nfe):
    prompts, noise = cell.prompts, cell.axes["unmask_temp"]
    random, remasks = np.random.default_rng(int(cell.key, 16)), cell.strategy.is_protocol_rule
    row = OTHERS | dict.fromkeys(NULLS, np.nan) | cell.columns | {"token_temp": cell.axes["token_temp"]}
    row |= {"nfe": float(nfe), "nfe_min": int(nfe), "nfe_max": int(nfe), "saturated": nfe < cell.steps}
    row |= {"n": prompts.samples, "prefix_tokens": prompts.prefix_tokens, "generate_tokens": prompts.generate_tokens}
    row |= {
        "corpus": prompts.corpus.info.source,
        "setup": prompts.setup_key,
        "remasks": 300.0 * remasks,
        "dtype": "bfloat16",
    }
    row |= {"model_revision": "stand-in", "corpus_revision": "stand-in", "text_tokens": 128.0, "note_codes": "[]"}
    row |= {"samples_hash": cell.key, "samples_file": _TRACED, "by_steps": False}
    row |= {"budgets": [], "budget_strategies": [], "saturated_budgets": []}
    ability = 1 - 0.02 * len(prompts.model.name)
    if prompts.corpus.info.asks:
        marks = (np.linspace(0, 1, prompts.samples) + random.normal(0, 0.1, prompts.samples) < 0.6 * ability) * 1.0
        return row | {"score": marks.mean(), "item_scores": list(marks), "evaluator": "", "featurizer": ""}
    values = {
        "mauve": (0.3 + 0.35 * ability + 0.9 * min(noise, 0.35)) * (0.8 if remasks else 1),
        "ppl": (8 + 45 * noise + 9 * remasks) / ability,
        "self_bleu": 0.013 + 0.1 * noise,
        "distinct_3": 0.8 + 0.25 * noise - 0.05 * remasks,
        "entropy": 4.0,
        "acceptance": 0.98 - 0.05 * noise,
    }
    row |= {name: value * random.normal(1, 0.004) for name, value in values.items()} | HUMAN
    return row | {"evaluator": "llama-3-8b", "featurizer": "gpt2-xl", "entropy_human": 4.1}
