import io
import json
import re
import subprocess
import sys
import tarfile
from argparse import _SubParsersAction
from typing import get_type_hints

import pandas as pd
import pytest
from support.paths import ROOT
from support.studies import Study

import care_eval
from care_eval import RemaskingStrategy, UserError
from care_eval.api import texts
from care_eval.api.options import RunOptions
from care_eval.cli.main import build_parser
from care_eval.study.config import Grid

SIZES = {"samples": 6, "prefix_tokens": 4, "generate_tokens": 12}


def test_a_study_runs_from_keywords_and_gives_what_the_commands_do(tmp_path, command, jobs_in_process):
    options = {"model": "markov", "strategy": ["none", "high_entropy"], "nfe": 8, "tasks": "sotu_prefix", **SIZES}
    options |= {"unmask_temp": 0, "seeds": 2, "products": ["anova", "pareto"], "outputs": tmp_path}
    assert care_eval.run(dry_run=True, **options).startswith("4 cells: 0 stored")
    study = care_eval.run(**options)
    pd.testing.assert_frame_equal(study.table("anova"), pd.read_parquet(tmp_path / "tables/anova.parquet"))
    assert study.summary == (tmp_path / "summary.txt").read_text()
    assert study.samples(strategy="none").groupby(["strategy", "seed"]).size().tolist() == [6, 6]
    assert study.samples()["nfe"].mean() == pytest.approx(study.cells["nfe"].mean())
    printed = command("compare", "high_entropy", "none", "--outputs", tmp_path, "--metric", "ppl", "--json")[1]
    assert study.compare("high_entropy", "none", metric="ppl")["gap"].tolist() == [json.loads(printed)[0]["gap"]]
    for mistake, message in (
        (lambda: study.table("anvoa"), "Did you mean 'anova'"),
        (lambda: study.samples(strategy="non"), "Did you mean 'none'"),
        (lambda: study.compare("high_entropy", "none", unmask_tmp=0), "Did you mean 'unmask_temp'"),
        (lambda: care_eval.run(model="markov", step=3), "Did you mean 'steps'"),
    ):
        with pytest.raises(UserError, match=message):
            mistake()


def test_every_flag_of_run_is_a_keyword():
    (commands,) = (action for action in build_parser()._actions if isinstance(action, _SubParsersAction))
    flags = {action.dest for action in commands.choices["run"]._actions} - {"help", "dry_run"}
    assert flags - Grid.model_fields.keys() == get_type_hints(RunOptions).keys() - Grid.model_fields.keys()


def test_committed_tables_open_from_anywhere_and_draw_their_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = care_eval.load(ROOT / "results/calibration")
    assert len(study.cells) == 201
    figure = study.figure("pareto")
    assert "MAUVE" in {axes.get_ylabel() for axes in figure.axes} | {axes.get_xlabel() for axes in figure.axes}
    figure.savefig(io.BytesIO(), format="png", dpi=20)
    with pytest.raises(UserError, match="the table gsm8k needs"):
        study.table("gsm8k")


def test_an_archive_of_format_1_opens(tmp_path):
    with tarfile.open(ROOT / "tests/store/format_1.tar.xz") as old:
        old.extractall(tmp_path, filter="data")
    (archive,) = tmp_path.rglob("archive.zip")
    packed, plain = care_eval.load(archive), care_eval.load(archive.parent)
    pd.testing.assert_frame_equal(packed.samples(), plain.samples())
    assert len(packed.samples()) == packed.cells["n"].sum()


class Doubting(RemaskingStrategy):
    warmup = 0.0
    fails = False

    def select(self, logits, history, step):
        print("step", step)
        assert not self.fails
        return self.worst(-self.confidence)


def test_a_class_of_this_process_prints_and_raises_here(capsys):
    (sample,) = care_eval.sample("markov", Doubting, ["We the"], steps=4, generate_tokens=8, fraction=0.5)
    assert capsys.readouterr().out.split()[1::2] == ["0", "1", "2", "3"]
    assert (sample.nfe, len(sample.canvases), sample.canvases[-1]) == (9, 5, sample.text)
    # Two are committed and half of the visible ones taken back.
    assert sample.canvases[0].count(texts.MASK) == 7
    with pytest.raises(AssertionError):
        care_eval.sample("markov", Doubting, "We the", fails=True)
    with pytest.raises(UserError, match="not 'zebra'"):
        care_eval.sample("markov", "none", "The zebra")


@pytest.mark.parametrize("own", [False, True])
def test_it_writes_what_a_study_does(tmp_path, masked_lm, corpus, own):
    model = str(masked_lm) if own else "markov"
    study = Study(
        tmp_path,
        models=[model],
        data=str(corpus) if own else None,
        strategies=["random:fraction=0.3"],
        samples=3,
        prefix_tokens=0,
    ).generate()
    stored = study.samples()
    ids = stored["prompt_id"].tolist()
    written = care_eval.sample(model, "random", [""] * (max(ids) + 1), steps=8, generate_tokens=12, fraction=0.3)
    assert [(written[id].text, written[id].nfe) for id in ids] == list(zip(stored["text"], stored["nfe"], strict=True))


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, care_eval; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert not re.search(r"\b(torch|pandas|numpy|pydantic)\b", loaded)
