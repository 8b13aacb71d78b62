"""One failing cell or job costs only itself."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pypdfium2
import pytest
import torch
from support.plugins import save_strategies
from support.simulated_cuda import with_cuda
from support.studies import Clone, Study, care_eval, config_of, levels_of, modification_times, read_samples

from care_eval.errors import UserError
from care_eval.metrics import networks
from care_eval.planning.products import PRODUCTS
from care_eval.site.sources import study_source
from care_eval.stages import batches, find_steps
from care_eval.stages.cell_scores import CellScorer
from care_eval.stages.failures import CellsFailed
from care_eval.stages.record import record_study
from care_eval.stages.report.draw import draw_figure, write_figure_data
from care_eval.stages.report.summarize import summarize
from care_eval.stages.report.tabulate import derive_table, gather_cells
from care_eval.verify.archive import write_archive

FLAKY = """
import os
from pathlib import Path

from care_eval import RemaskingStrategy


class Flaky(RemaskingStrategy):
    name = "flaky"

    def select(self, logits, history, step):
        if self.total_steps == 4 and not Path(__file__).with_name("mended").exists():
            FAULT
        return self.worst(-self.confidence)
"""


def flaky(folder, fault='raise ValueError("bug")'):
    return str(save_strategies(folder, FLAKY.replace("FAULT", fault), "flaky.py"))


def text_of(pdf):
    return [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(pdf)]


def fail_in(monkeypatch, doomed, error):
    decode = batches.ShardRun._decode

    def decode_or_fail(self, writer, batch, cache):
        if doomed(writer.cell):
            raise error
        decode(self, writer, batch, cache)

    monkeypatch.setattr(batches.ShardRun, "_decode", decode_or_fail)


def partly(study):
    """As the workflow goes on: a job's manifest stands although some of its cells failed."""
    study.prepare()
    for stage, jobs in ((study.generate_one, study.plan.shards), (study.score_one, study.plan.score_shards)):
        for job in jobs:
            try:
                stage(job)
            except CellsFailed as error:
                assert error.others_finished
    record_study(study.layout, study.plan.record)
    gather_cells(study.layout, study.record)
    return study


def test_a_failing_cell_is_named_the_rest_is_tabulated_and_a_rerun_tries_only_it(tmp_path, command):
    flags = "run --model markov --tasks sotu_prefix --strategy none flaky --steps 4 8 --unmask_temp 0 --seeds 1"
    flags += " --samples 6 --prefix_tokens 4 --generate_tokens 12 --products nfe_audit"
    out = tmp_path / "out"
    run = [*flags.split(), "--plugin", flaky(tmp_path), "--outputs", out]
    status, output, errors = command(*run)
    assert status == 2
    for text in (errors, output, (out / "summary.txt").read_text()):
        assert "PARTIAL: 1 cell failed" in text
        assert "line 13: ValueError: bug" in text
        assert "flaky on markov, sotu_prefix, steps 4, unmask_temp 0, token_temp 1, seed 42" in text
    cells = pd.read_parquet(out / "tables/cells.parquet")
    assert cells[["strategy", "steps"]].to_numpy().tolist() == [["none", 4], ["none", 8], ["flaky", 8]]
    said = command("status", "--outputs", out)[1]
    assert "ended with failures" in said and "line 13: ValueError: bug" in said and "3 of 4 cells" in said
    assert "ValueError: bug" in Path(said.partition("Log: ")[2].splitlines()[0]).read_text()
    assert "PARTIAL" in command("compare", "flaky", "none", "--outputs", out, "--allow_unequal_nfe")[2]

    before = modification_times(out / "store/samples") | modification_times(out / "store/scores")
    # A file that the plug-in names would count for its results, and a plain folder does not.
    (tmp_path / "mended").mkdir()
    status, output, errors = command(*run)
    after = modification_times(out / "store/samples") | modification_times(out / "store/scores")
    assert (status, before.items() <= after.items(), len(after) - len(before)) == (0, True, 2)
    assert "PARTIAL" not in output + errors + (out / "tables/nfe_audit.md").read_text()
    assert "partial" not in pd.read_parquet(out / "tables/cells.parquet")
    assert command("status", "--outputs", out)[1].startswith(f"{out}: finished.\n")


def test_killed_jobs_of_either_stage_block_no_table(tmp_path, command):
    top = {"plugins": [flaky(tmp_path, "os.kill(os.getpid(), 9)")], "shard_by": ["model", "task", "seed", "steps"]}
    config = config_of(top, {"products": ["cells"]}, strategies=["flaky"], steps=[4, 8], seeds=[1, 2])
    clone = Clone(tmp_path, config)
    script = tmp_path / "scripts/jobs.py"
    script.write_text(script.read_text().replace("if __name__", DIES_ON_SEED_2 + "if __name__"))
    output = clone.snakemake(succeeds=False)
    cells = pd.read_parquet(tmp_path / "results/test/tables/cells.parquet")
    assert cells[["steps", "seed", "partial"]].to_numpy().tolist() == [
        [8, 1, "PARTIAL: 3 cells failed and are left out."]
    ]
    said = command("status", "--outputs", tmp_path / "results/test")[1]
    assert "ended with failures" in said and f"cd {tmp_path} && snakemake --cores 2" in said
    for text in (output, (tmp_path / "results/test/summary.txt").read_text(), said):
        assert "it was killed, ran out of memory or time" in text
        assert "steps 8, unmask_temp 0, token_temp 1, seed 2" in text
    planned = clone.snakemake("--dry-run", "--quiet", "rules").split()
    assert [planned[planned.index(rule) + 1] for rule in ("generate_shard", "score_shard")] == ["2", "2"]


DIES_ON_SEED_2 = """
import os
scoring = score_in_own_process
def score_in_own_process(layout, shard, **options):
    os.kill(os.getpid(), 9) if shard.prompts.seed == 2 else scoring(layout, shard, **options)
"""


def test_when_nothing_finishes_a_killed_job_is_still_one_line(tmp_path):
    flags = "run --model markov --tasks sotu_prefix --strategy flaky --steps 4 --unmask_temp 0 --seeds 1 --samples 2"
    done = care_eval(*flags.split(), "--plugin", flaky(tmp_path, "os.kill(os.getpid(), 9)"), cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "it was killed" in done.stderr
    assert "See outputs/logs/generate/markov" in done.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="simulates a GPU")
def test_a_cell_that_wrecks_the_gpu_costs_no_other(tmp_path, masked_lm, gpt2, corpus):
    top = {"plugins": [flaky(tmp_path, "logits[history[0].new_tensor([5])]")]}
    grid = {"models": [str(masked_lm)], "data": str(corpus), "strategies": ["flaky", "none"], "steps": [4, 8]}
    clone = Clone(tmp_path, config_of(top, {"evaluator": str(gpt2), "featurizer": "ngram"}, **grid))
    output = clone.snakemake("generate", succeeds=False, env=with_cuda(os.environ | {"CUDA_VISIBLE_DEVICES": "0"}))
    assert "PARTIAL: 1 cell failed" in output
    assert "device-side assert" in output
    assert len(read_samples(tmp_path / "results/store").groupby(["strategy", "steps"])) == 3


@pytest.mark.parametrize(
    "doomed",
    [
        lambda cell: cell.strategy.text == "none",
        lambda cell: (cell.strategy.text, cell.steps, cell.prompts.seed) == ("high_entropy", 8, 43),
    ],
)
def test_every_product_of_a_partial_study_is_built_and_says_so(tmp_path, monkeypatch, doomed):
    fail_in(monkeypatch, doomed, ValueError("bug"))
    strategies = ["none", "high_entropy", "twin:high_entropy"]
    study = partly(Study(tmp_path, strategies=strategies, nfe=[16], unmask_temp=[0, 0.25], seeds=[42, 43]))
    layout, record = study.layout, study.plan.record
    for name in record.tables[1:]:
        derive_table(layout, study.record, name)
    summarize(layout, study.record)
    for name in record.tables:
        assert "partial" in pd.read_parquet(layout.table("test", name)), name
        for suffix, line in (("md", 0), ("tex", 2), ("caption.tex", 0)):
            assert "PARTIAL: " in layout.table("test", name, suffix).read_text().splitlines()[line], name
    for name in set(record.figures) - {"workflow"}:
        draw_figure(layout, study.record, name)
        pages = text_of(layout.figure("test", name))
        assert pages and all("PARTIAL: " in page for page in pages), name
    for file in (product.data_file for product in PRODUCTS if product.data_file):
        write_figure_data(layout, study.record, file)
    assert "PARTIAL" in str(np.load(tmp_path / "tables/heatmap_data.npz")["partial"])
    assert pd.read_csv(tmp_path / "tables/replacement_rate_data.csv")["partial"].str.startswith("PARTIAL").all()
    assert layout.summary("test").read_text().startswith("PARTIAL")
    assert study_source(tmp_path).warnings[0].startswith("PARTIAL")
    with pytest.raises(UserError, match="No archive is made of a partial study"):
        write_archive(layout, study.record, study.jobs.config)


def test_a_budget_that_fails_or_leads_to_a_failed_cell_shifts_no_other(tmp_path, monkeypatch):
    grid = {"strategies": ["none", "high_entropy"], "steps": None, "nfe": [1, 6, 8]}
    fail_in(monkeypatch, lambda cell: levels_of(cell)[:2] == ("none", 6), ValueError("bug"))
    row, search = CellScorer.row, find_steps._search_steps

    def search_or_fail(cell, *rest):
        if levels_of(cell)[:2] == ("high_entropy", 1):
            raise KeyError("bug")
        return search(cell, *rest)

    monkeypatch.setattr(find_steps, "_search_steps", search_or_fail)
    monkeypatch.setattr(CellScorer, "row", lambda self, cell, *rest: 1 / (cell.steps - 1) and row(self, cell, *rest))
    study = partly(Study(tmp_path, **grid))
    cells = study.cells()
    assert sorted(zip(cells["strategy"], cells["budgets"].map(list), cells["nfe"], strict=True)) == [
        ("high_entropy", [6], 5),
        ("high_entropy", [8], 8),
        ("none", [8], 8),
    ]
    (manifest,) = tmp_path.glob("store/manifests/score/**/*.json")
    causes = {f["cell"].split(", unmask")[0]: f["cause"].split()[0] for f in json.loads(manifest.read_text())["failed"]}
    assert causes == {
        "none on markov, sotu_prefix, nfe 6": "ValueError:",
        "high_entropy on markov, sotu_prefix, nfe 1": "KeyError:",
        "none on markov, sotu_prefix, steps 1": "ZeroDivisionError:",
    }


def test_a_cell_too_large_for_memory_leaves_the_others_their_batch(tmp_path, monkeypatch):
    fail_in(monkeypatch, lambda cell: cell.strategy.text == "none", torch.OutOfMemoryError("out of memory"))
    save, sizes = batches.CellWriter.save, []
    monkeypatch.setattr(batches.CellWriter, "save", lambda *given: sizes.append(len(given[1])) or save(*given))
    with pytest.raises(CellsFailed, match="One prompt alone runs out of memory"):
        Study(tmp_path).generate()
    assert sizes == [6]


def test_a_scorer_that_cannot_be_loaded_is_tried_once(tmp_path, masked_lm, gpt2, corpus, monkeypatch):
    study = Study(
        tmp_path, None, {"evaluator": str(gpt2), "featurizer": "ngram"}, models=[str(masked_lm)], data=str(corpus)
    )
    study.generate()
    loads = []
    monkeypatch.setattr(networks, "load_network", lambda *given, **options: loads.append(1) or 1 / 0)
    with pytest.raises(UserError, match="ZeroDivisionError"):
        study.score_samples()
    assert loads == [1]
