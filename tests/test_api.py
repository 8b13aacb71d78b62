import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
from functools import partial

import pandas as pd
import pytest
from support.paths import ROOT
from support.samples import checked_samples
from support.studies import Study

import care_eval
from care_eval import RemaskingStrategy, UserError
from care_eval.api import texts
from care_eval.cli.main import build_parser
from care_eval.planning.options import RescoreOptions, RunOptions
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
        (lambda: care_eval.run(model="markov", seeds="42"), "is a count"),
        (lambda: care_eval.run(model="markov", strategy=Doubting()), "Give the class uncalled"),
    ):
        with pytest.raises(UserError, match=message):
            mistake()


@pytest.fixture
def small_run(tmp_path, jobs_in_process):
    options = {"model": "markov", "tasks": "sotu_prefix", "unmask_temp": 0, "seeds": 1, "products": "nfe_audit"}
    return partial(care_eval.run, outputs=tmp_path, **options, **SIZES)


def test_the_samples_of_a_budget_are_those_of_every_strategy_that_has_it(small_run):
    study = small_run(strategy=["none", "high_entropy"], nfe=[16, 100])
    assert not study.cells["nfe"].eq(100).any()
    assert study.samples(nfe=100).groupby("strategy").size().to_dict() == {"none": 6, "high_entropy": 6}
    # Both budgets lead to the same cell.
    assert len(study.samples(nfe=[16, 100], strategy="none")) == 6


def test_a_later_run_in_the_folder_does_not_pass_for_the_earlier(small_run):
    first, second = (small_run(strategy="none", steps=steps) for steps in (4, 6))
    assert (set(first.samples()["nfe"]), set(second.table("cells")["nfe"])) == ({4}, {6})
    for ask in (lambda: first.table("nfe_audit"), lambda: first.figure("pareto"), lambda: first.summary):
        with pytest.raises(UserError, match="has changed since it was loaded"):
            ask()
    with pytest.raises(UserError, match="nfe names a budget"):
        second.samples(nfe=6)
    shutil.copyfile(*(study.layout.store.inside(study.cells["samples_file"][0]) for study in (first, second)))
    with pytest.raises(UserError, match="other samples than the tables rest on"):
        second.samples()


def test_pairs_that_are_left_out_are_named_in_one_plain_sentence(small_run, capsys):
    study = small_run(strategy=["none", "high_entropy"], steps=6, nfe=8)
    capsys.readouterr()
    study.compare("high_entropy", "none")
    assert re.fullmatch(r"Left out for unequal NFE: .* adds them\.\n", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("name", "function", "options"),
    [("run", care_eval.run, RunOptions), ("metrics", care_eval.rescore, RescoreOptions)],
)
def test_every_flag_is_a_keyword_with_the_same_help(name, function, options):
    flags = {action.dest: action.help for action in build_parser().commands[name]._actions if action.dest != "help"}
    assert flags.keys() == options.model_fields.keys()
    assert all(f"{flag}: {meaning}" in function.__doc__ for flag, meaning in flags.items())


def test_a_keyword_takes_one_value_or_any_iterable_and_has_the_bounds_of_its_key(tmp_path):
    options = RunOptions.of({"model": tmp_path, "steps": range(4, 6), "flops": 3e14, "seeds": 2, "samples": None})
    assert options.keys_of(Grid) == {
        "models": (str(tmp_path),),
        "steps": (4, 5),
        "flops": (3 * 10**14,),
        "seeds": (42, 43),
    }
    for keywords, message in (
        ({"samples": 10**9}, "--samples: Input should be less than or equal to 1000000"),
        ({"tune_samples": 0}, "--tune_samples: Input should be greater than or equal to 1"),
        ({"cores": 0}, "--cores: Input should be greater than or equal to 1"),
        ({"match": "exactly"}, "--match: .* Did you mean 'exact'"),
    ):
        with pytest.raises(UserError, match=message):
            RunOptions.of(keywords)


def test_committed_tables_open_from_anywhere_and_draw_their_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = care_eval.load(ROOT / "results/calibration")
    assert len(study.cells) == 201
    figure = study.figure("pareto")
    assert "MAUVE" in {axes.get_xlabel() for axes in figure.axes}
    figure.savefig(io.BytesIO(), format="png", dpi=20)
    with pytest.raises(UserError, match="the table gsm8k needs"):
        study.table("gsm8k")


def test_an_archive_of_format_1_opens(tmp_path):
    with tarfile.open(ROOT / "tests/store/format_1.tar.xz") as old:
        old.extractall(tmp_path, filter="data")
    (archive,) = tmp_path.rglob("archive.zip")
    packed, plain = care_eval.load(archive), care_eval.load(archive.parent)
    pd.testing.assert_frame_equal(checked_samples(packed), plain.samples())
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


def test_an_autoregressive_model_takes_a_pass_per_token_whatever_the_steps(gpt2):
    few, enough = (care_eval.sample(gpt2, "autoregressive", "the", steps=steps, generate_tokens=6) for steps in (2, 6))
    assert (few, few[0].nfe) == (enough, 6)
    with pytest.raises(UserError, match="markov is not autoregressive"):
        care_eval.sample("markov", "autoregressive", "the")


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, care_eval; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert not re.search(r"\b(torch|pandas|numpy|pydantic)\b", loaded)
