"""The inputs of a site: a clone without its store, a study with markup in it, and submissions."""

import json
import shutil

from care_eval.verify.submissions.document import read_submission
from care_eval.verify.submissions.entries import Receipt, Receipts
from support.paths import ROOT
from support.studies import Study
from support.submissions import bundled, edit_json, edit_table

MARKUP = '=1+1;@A1 <img src=x onerror="window.ran=1"><a href="javascript:window.ran=1">a</a></script>\\input{x} &lt;'
SCRIPT_LINK, WEB_LINK = "javascript:window.ran=1", "https://example.org/code"
#: Large enough for MAUVE.
GRID = {"samples": 20, "seeds": [42, 43], "unmask_temp": [0.25]}
FLOPS = 6_000_000


def clone_without_store(folder):
    """As git has the roberta study, with two of its figures."""
    shutil.copytree(ROOT / "results/roberta/tables", folder / "results/roberta/tables")
    (folder / "figures/roberta").mkdir(parents=True)
    for name in ("workflow.pdf", "pareto.pdf"):
        shutil.copy(ROOT / "figures/roberta" / name, folder / "figures/roberta")
    return folder / "results/roberta"


def marked_up_study(folder):
    """Its model's name, one strategy's name and each cell's second sample are MARKUP."""
    study = Study(folder, {"models": {MARKUP: {"family": "markov"}}}, models=[MARKUP], **GRID).score()
    for file in (folder / "store/samples").rglob("*.parquet"):
        edit_table(file, lambda rows: [rows[0], rows[1] | {"prefix": MARKUP, "text": MARKUP}, *rows[2:]])
    renamed = {"high_entropy": {"strategy": f"p {MARKUP}"}}
    edit_table(study.layout.table("", "cells"), lambda rows: [row | renamed.get(row["strategy"], {}) for row in rows])
    return study


def study_with_a_dial(folder):
    """Its baseline has a setting. `high_entropy` is a pass over the least budget, and `none` under the greatest."""
    strategies = [f"{name}:block=12" for name in ("none", "high_entropy", "threshold")]
    limits = {"steps": [1], "nfe": [2, 6, 16], "samples": 21, "seeds": [42]}
    return Study(folder, strategies=strategies, **GRID | limits).score()


def tables_without_baseline(study, folder):
    """Two boards of one of that study's cells, which differ only in token_temp."""
    shutil.copytree(study / "tables", folder / "tables")

    def others(rows):
        kept = [row for row in rows if row["by_steps"] and row["strategy"].startswith("threshold")]
        return [row | {"token_temp": token_temp} for token_temp in (0.5, 0.7) for row in kept]

    edit_table(folder / "tables/cells.parquet", others)


def three_submissions(folder, receipts):
    """`checked` has a receipt, `claimed` has none and declares markup, and `forged` overstates a number."""
    checked = bundled(folder / "checked", **GRID)
    for name in ("claimed", "forged"):
        shutil.copytree(checked.parent, folder / name)
    issue_receipt(checked, receipts)
    declared = {"submitter": MARKUP, "paper_url": SCRIPT_LINK, "code_url": WEB_LINK}
    edit_json(folder / "claimed/submission.json", lambda file: file["declared"].update(submission_metadata=declared))
    edit_json(folder / "forged/submission.json", lambda file: file["results"][0]["metrics"]["mauve"].update(mean=1.5))


def issue_receipt(submission, receipts):
    receipt = Receipt(compared="tokens", regenerated=8, samples=80, seed=1, device="cpu", date="2026-01-02")
    Receipts(receipts).issue(read_submission(submission), receipt)


def three_networks(folder, masked_lm, gpt2):
    """On one board: a study with budgets of passes and FLOPs, and a submission of each tier with a model of its own."""
    # A folder with a public model's name gets its fingerprint in a study too, and so can share a board.
    scorers = {"evaluator": str(shutil.copytree(gpt2, folder / "gpt2")), "featurizer": "ngram"}
    first, second, third = (shutil.copytree(masked_lm, folder / name) for name in ("first net", "second", "third"))
    budgets = {"nfe": [9], "flops": [FLOPS], "steps": None}
    study = Study(folder / "nets", None, scorers, **GRID | budgets | {"models": [str(first)]}).score()
    issue_receipt(
        bundled(folder / "submissions/lab-a", study=scorers, models=[str(second)], **GRID), folder / "receipts"
    )
    bundled(folder / "submissions/lab-b", study=scorers, models=[str(third)], strategies=["none", "random"], **GRID)
    return study


def read_script(path):
    return json.loads(path.read_text().partition(" = ")[2].removesuffix(";\n"))
