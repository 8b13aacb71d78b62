"""A merge gives the union of two studies, generates nothing and loses nothing."""

import shutil
import tarfile
import zipfile
from itertools import count
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from support import growing
from support.downstream import ITEMS, save_long_model, saved
from support.growing import FLAGS, WORDS, add, cells, computed, contents, merge, run, written_down
from support.own import CAPITALS, written
from support.paths import ROOT
from support.plugins import STRATEGIES, save_strategies

import care_eval
from care_eval import UserError
from care_eval.api import other_study, running
from care_eval.planning.options import WorkflowOptions
from care_eval.runner.last_study import end_study, last_study
from care_eval.runner.launch import run_workflow
from care_eval.stages.record import read_record
from care_eval.store.files import read_table, write_json, write_table
from care_eval.study.fingerprints import is_elsewhere
from care_eval.study.layout import Layout
from care_eval.study.specs import PluginCode
from care_eval.verify.archive import write_archive

OWN_CODE = f"""{WORDS}
from care_eval import QuestionTask

class Capital(QuestionTask):
    name = "capital"

    def prompt(self, item):
        return item["question"]

    def score(self, item, answer):
        return item["answer"] in answer
"""


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(running, "run_workflow", growing.workflow_in_process)


def archived(outputs):
    layout = Layout(outputs)
    with pytest.MonkeyPatch.context() as patch:
        # Only the table of cells has been built.
        patch.setattr("care_eval.verify.archive._results", lambda *_: [])
        patch.setattr("care_eval.verify.archive._page", lambda *_: "")
        patch.setattr("care_eval.verify.archive._code", list)
        write_archive(layout, layout.stored_record("run"), last_study(outputs))
    return layout.archive("run")


def strategies(outputs):
    return sorted(cells(outputs)["strategy"])


def test_the_union_is_the_study_that_one_command_would_have_run(tmp_path):
    file = save_strategies(tmp_path)
    whole = run(tmp_path / "whole", plugin=file, strategy=["none", "margin", "coin"], nfe=[6])
    theirs = run(tmp_path / "theirs", plugin=file, strategy=["none", "coin"], nfe=[6])
    ours = run(tmp_path / "ours", strategy=["none", "margin"], nfe=[6])
    file.write_text("raise SystemExit('their code was run')")
    before = contents(theirs)
    for _ in range(2):
        merge(theirs, ours)
        pd.testing.assert_frame_equal(cells(ours), cells(whole))
    assert Layout(ours).stored_record("run").name == Layout(whole).stored_record("run").name
    assert contents(theirs) == before


def test_a_study_whose_files_are_all_elsewhere_is_merged_from_its_archive(tmp_path, masked_lm, gpt2, corpus, capsys):
    """It is the one test here that starts the workflow."""
    there = tmp_path / "there"
    model, evaluator = shutil.copytree(masked_lm, there / "final"), shutil.copytree(gpt2, there / "judge")
    plugins = [save_strategies(there), written(there / "own.py", OWN_CODE)]
    shared = {"evaluator": evaluator, "featurizer": "ngram", "products": "anova"}
    flags = {"model": model, "plugin": plugins, "data": shutil.copy(corpus, there), "strategy": ["none", "coin"]}
    theirs = run(tmp_path / "theirs", **shared | flags)
    template = written(there / "short.yaml", 'prompt: "{{question}}"')
    add(theirs, tasks="questions", data=saved(there / "q.jsonl", CAPITALS), template=template)
    add(theirs, tasks="capital", data=there / "q.jsonl")
    archive = archived(theirs)
    own_copy = shutil.copytree(masked_lm, tmp_path / "here/final")
    ours = run(
        tmp_path / "ours", **shared | {"evaluator": gpt2, "model": own_copy, "data": corpus, "strategy": "margin"}
    )
    expected, generated = {*cells(ours)["samples_hash"], *cells(theirs)["samples_hash"]}, computed(ours)
    shutil.rmtree(there)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "run_workflow", run_workflow)
        merged = care_eval.merge(archive, outputs=ours, cores=1).cells
    assert len(merged) == 7 and {*merged["samples_hash"]} == expected and computed(ours) == generated
    assert {*merged["model"]} == {"final"} and merged.query("task == 'sotu_prefix'")["setup"].nunique() == 1
    notes = capsys.readouterr().err
    assert "The metric words is left out" in notes and "another evaluator" in notes

    # Into a folder without a study, it comes with its own scorers and metrics.
    merge(archive, tmp_path / "new")
    pd.testing.assert_frame_equal(cells(tmp_path / "new"), cells(theirs))


def test_what_came_by_a_merge_grows_once_its_file_is_given(tmp_path, capsys):
    file = save_strategies(tmp_path)
    merge(run(tmp_path / "theirs", plugin=file, strategy=["none", "coin"]), ours := run(tmp_path / "ours"))
    add(ours, seeds=2)
    assert strategies(ours) == ["coin", "none", "none"]
    assert "Nothing is added that needs strategies.py" in capsys.readouterr().err
    archived(ours)
    assert "The archive lacks the code of strategies.py" in capsys.readouterr().err
    with pytest.raises(UserError, match="Nothing can be added without strategies"):
        add(ours, seeds=2)
    add(ours, seeds=2, plugin=shutil.copy(file, tmp_path / "copy.py"))
    assert strategies(ours) == ["coin", "coin", "none", "none"] and len(contents(ours / "store/samples")) == 4
    assert len(last_study(ours).studies["run"].grids) == 1


def test_cells_of_one_key_that_differ_are_named_and_both_kept(tmp_path, capsys):
    ours, theirs = run(tmp_path / "ours"), run(tmp_path / "theirs")
    [file] = (theirs / "store/samples").rglob("*.parquet")
    own, before = ours / file.relative_to(theirs), cells(ours)
    samples, provenance = read_table(file)
    # Another release of a library changes the file's bytes, and not its samples.
    write_table(file, samples, provenance | {"libraries": {}})
    merge(theirs, ours)
    assert "differs" not in capsys.readouterr().err
    place = samples.column_names.index("token_ids")
    write_table(file, samples.set_column(place, "token_ids", pa.array([[1] * 8] * 4)), provenance)
    for _ in range(2):
        merge(theirs, ours)
        assert f"{own} differs" in capsys.readouterr().err
    [kept] = own.parent.glob("*.merged-*")
    assert kept.read_bytes() == file.read_bytes()
    pd.testing.assert_frame_equal(cells(ours), before)


def test_a_plug_in_of_our_name_with_other_code_and_a_damaged_cell_are_left_out_by_name(tmp_path, capsys):
    edited = save_strategies(tmp_path, STRATEGIES.replace("0.2", "0.4"), "edited.py")
    ours = run(tmp_path / "ours", plugin=save_strategies(tmp_path), strategy="coin")
    theirs = run(tmp_path / "theirs", plugin=edited, strategy=["coin", "none", "margin"], steps=[4, 6])
    next((theirs / "store/samples").rglob("margin/steps6*")).write_bytes(b"cut off")
    merge(theirs, ours)
    assert strategies(ours) == ["coin", "margin", "none", "none"]
    notes = capsys.readouterr().err
    assert "2 of the other's cells are not in the tables: your plug-in coin has other code" in notes
    assert "1 of the other's cells are not in the tables: they are damaged, or margin" in notes


def test_tuned_studies_keep_their_winners_though_an_archive_has_no_trials(tmp_path):
    tuned = {"tune": "ppl", "token_temp": 1}
    random, entropy = "random:fraction=0.1/0.3", "high_entropy:fraction=0.1/0.3"
    whole = run(tmp_path / "whole", strategy=["none", random, entropy], **tuned)
    ours = run(tmp_path / "ours", strategy=["none", random], **tuned)
    merge(archived(run(tmp_path / "theirs", strategy=["none", entropy], **tuned)), ours)
    pd.testing.assert_frame_equal(cells(ours), cells(whole))
    with pytest.raises(UserError, match="tuned random over candidates that the other has not tried"):
        merge(run(tmp_path / "rival", strategy="random:fraction=0.5", **tuned), ours)
    with pytest.raises(UserError, match="not tuned alike"):
        merge(run(tmp_path / "untuned"), ours)


def test_trials_of_other_code_never_choose_our_settings(tmp_path):
    tuned = {"tune": "ppl", "token_temp": 1, "strategy": "coin"}
    edited = save_strategies(tmp_path, STRATEGIES.replace("< self.chance", "> self.chance"), "edited.py")
    ours = run(tmp_path / "ours", plugin=save_strategies(tmp_path), **tuned)
    with pytest.raises(UserError, match="Their plug-in coin has other code"):
        merge(run(tmp_path / "theirs", plugin=edited, **tuned), ours)
    config = last_study(ours)
    studies = {"run": config.studies["run"].model_copy(update={"mauve_buckets": 3})}
    options = WorkflowOptions(outputs=tmp_path / "scored")
    growing.workflow_in_process(config.model_copy(update={"studies": studies}), options)
    with pytest.raises(UserError, match="another mauve_buckets"):
        merge(tmp_path / "scored", ours)


def test_a_second_merge_asks_for_the_metric_of_the_first(tmp_path, capsys):
    metric, ours = written(tmp_path / "words.py", WORDS), tmp_path / "ours"
    merge(run(tmp_path / "first", plugin=metric), ours)
    second, before = run(tmp_path / "second", strategy="margin", steps=6), last_study(ours)
    with pytest.raises(UserError, match=r"scored by words\.py, which came by a merge"):
        merge(second, ours)
    assert last_study(ours) == before
    add(ours, plugin=metric)
    merge(second, ours)
    assert strategies(ours) == ["margin", "none"] and cells(ours)["words"].notna().all()
    assert "cells of margin have no baseline" in capsys.readouterr().err


def test_their_seconds_are_left_out_since_the_workflow_would_decode_their_cells_again(tmp_path, capsys):
    theirs = run(tmp_path / "theirs", plugin=save_strategies(tmp_path), strategy="coin", timing=True)
    layout, ours = Layout(theirs), tmp_path / "ours"
    [stem] = read_record(layout.stored_record("run")).timings
    write_json(layout.store.manifest("time", stem), {"files": []})
    merge(theirs, ours)
    assert last_study(ours).studies["run"].timing is None and "is not timed" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"cannot be timed without strategies\.py"):
        add(ours, timing=True)


def test_a_merge_estimates_no_likelihood(tmp_path):
    data, model = saved(tmp_path / "stories.jsonl", ITEMS["hellaswag"]), save_long_model(tmp_path / "model")
    theirs = run(tmp_path / "theirs", model=model, tasks="hellaswag", data=data, samples=17, likelihood_draws=1)
    merge(theirs, tmp_path / "whole")
    next((theirs / "store/choices").rglob("16.parquet")).unlink()
    with pytest.raises(UserError, match="Neither study has finished the likelihoods"):
        merge(theirs, tmp_path / "ours")


def test_a_record_cannot_make_a_file_of_ours_a_plug_in(tmp_path):
    own = written(tmp_path / "secret.py", "")
    assert is_elsewhere(other_study._away(PluginCode(name=own, source="", fingerprint="0")).source)


def test_a_first_run_that_is_unfinished_is_kept_and_may_be_finished_by_the_merge(tmp_path):
    ours, options = tmp_path / "ours", running.run_options(FLAGS | {"strategy": "margin", "outputs": tmp_path / "ours"})
    written_down(running._planned(options, None)[0], ours)
    with pytest.raises(UserError, match="Neither study has finished margin"):
        merge(theirs := run(tmp_path / "theirs"), ours)
    add(theirs, strategy="margin")
    merge(theirs, ours)
    assert strategies(ours) == ["margin", "none"] and last_study(ours).outputs is None


def test_a_merge_that_ends_at_any_write_loses_nothing_and_finishes_when_repeated(tmp_path, monkeypatch):
    theirs, start = run(tmp_path / "theirs", strategy="margin", nfe=[6], steps=None), run(tmp_path / "start")

    def begun_and_ended(config, options):
        """tests/stages/test_survival.py kills the workflow between these two."""
        written_down(config, options.outputs)
        end_study(options.outputs)

    monkeypatch.setattr(running, "run_workflow", begun_and_ended)
    merge(theirs, whole := shutil.copytree(start, tmp_path / "whole"))
    own, other, replace = contents(start / "store"), contents(theirs), Path.replace

    class Killed(BaseException):
        pass

    for last in count():
        ours, writes = shutil.copytree(start, tmp_path / str(last)), count()

        def until_killed(ready, path, writes=writes, last=last):
            # A process that is killed writes nothing on its way out either.
            if next(writes) >= last:
                raise Killed
            return replace(ready, path)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", until_killed)
            try:
                merge(theirs, ours)
                break
            except Killed:
                pass
        assert "none" in last_study(ours).studies["run"].grids[0].strategies
        merge(theirs, ours)
        assert last_study(ours) == last_study(whole) != last_study(start)
        assert own.items() <= contents(ours / "store").items() and contents(ours / "store") == contents(whole / "store")
    assert last > 5 and contents(theirs) == other


@pytest.mark.parametrize("other", ["outputs", "outputs/archive.zip"])
def test_what_the_first_release_stored_is_merged(tmp_path, other):
    with tarfile.open(ROOT / "tests/store/format_1.tar.xz") as packed:
        packed.extractall(tmp_path, filter="data")
    merge(tmp_path / other, tmp_path / "ours")
    assert cells(tmp_path / "ours")["samples_hash"].tolist() == cells(tmp_path / "outputs")["samples_hash"].tolist()
    assert computed(tmp_path / "ours") == 0


def test_what_cannot_be_merged_is_refused_before_a_file_is_taken(tmp_path):
    ours, theirs = run(tmp_path / "ours"), run(tmp_path / "theirs", strategy="margin")
    archive, before = archived(theirs), contents(ours / "store/samples")
    for name, said in (("../escape", "lies outside it"), ("store/added.json", "has no checksum")):
        with zipfile.ZipFile(bad := shutil.copy(archive, tmp_path / "bad.zip"), "a") as file:
            file.writestr(name, "{}")
        with pytest.raises(UserError, match=said):
            merge(bad, ours)
    (tmp_path / "empty").mkdir()
    for other, said in (
        (tmp_path / "empty", "holds no study"),
        (tmp_path / "gone", "There is no"),
        (ours, "lies in it"),
    ):
        with pytest.raises(UserError, match=said):
            merge(other, ours)
    for folder in (ours, theirs):
        write_json(Layout(folder).store.revision("a/model", None), {"source": "a/model", "commit": folder.name})
    with pytest.raises(UserError, match="a/model at the commit ours, and the other at theirs"):
        merge(theirs, ours)
    assert contents(ours / "store/samples") == before
