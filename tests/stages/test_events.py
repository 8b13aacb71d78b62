"""A sample's events, from the store to the figures' numbers and the site's replay."""

import json

import numpy as np
import pandas as pd
import pytest
from support.denoisers import replayed
from support.plugins import save_strategies
from support.studies import Study

from care_eval.analysis.traces import STATES, Traces
from care_eval.site.samples import SampleReader
from care_eval.site.sources import study_source
from care_eval.stages.report.draw import write_figure_data
from care_eval.store import samples as sample_files
from care_eval.store.samples import SAMPLE_SCHEMA, CellWriter

pytestmark = pytest.mark.xdist_group("events")

REMASKING = ["high_entropy", "random", "random:fraction=0.4,block=8", "core:every=1,m=3", "rcr:block=4", "p2", "coin"]
OTHERS = ["best_of:2", "twin:p2", "threshold:tau=0.02,block=8", "klass:tau=0.1,eps=0.5,history=1,block=8"]
SIZES = {"steps": [12], "generate_tokens": 16, "samples": 4}


def study_in(folder):
    return Study(folder, {"plugins": [str(save_strategies(folder))]}, strategies=REMASKING + OTHERS, **SIZES)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return study_in(tmp_path_factory.mktemp("events")).score()


def figure_data(study):
    for file in ("replacement_rate_data.csv", "heatmap_data.npz"):
        write_figure_data(study.layout, study.record, file)
    rates = pd.read_csv(study.layout.figure_data("test", "replacement_rate_data.csv"))
    return rates.groupby("strategy"), dict(np.load(study.layout.figure_data("test", "heatmap_data.npz")))


def replays(study):
    source = study_source(study.layout.outputs)
    return {cell["strategy"]: SampleReader(source, 4).read(cell) for cell in source.cells.to_dict("records")}


def test_stored_events_lead_to_the_tokens_and_hold_every_remask(study):
    samples = study.samples()
    for sample in samples.itertuples():
        assert replayed(sample.events, sample.trace) == (list(sample.token_ids), sample.remasks)
    assert set(samples.query("remasks > 0")["strategy"]) == set(REMASKING)


def test_the_batch_changes_no_trace_and_no_event(study, tmp_path):
    alone = study_in(tmp_path).generate(batch_size=1).samples()
    pd.testing.assert_frame_equal(alone, study.samples())
    adaptive = alone[alone["strategy"].str.startswith("threshold")]
    assert adaptive["trace"].map(len).tolist() == adaptive["nfe"].tolist()
    assert adaptive["nfe"].nunique() > 1


def test_figures_and_replays_count_every_remask(study):
    (rates, heatmaps), shown, samples = figure_data(study), replays(study), study.samples()
    for strategy, own in samples.groupby("strategy"):
        remasks = own.set_index("prompt_id")["remasks"]
        assert rates["remasks"].sum()[strategy] == pytest.approx(remasks.mean())
        states = heatmaps["states"][heatmaps[f"0/{strategy}"]]
        counted = np.isin(states, ["remasked", "committed and remasked", "replaced"]).sum()
        assert counted == remasks[shown[strategy][0]["prompt_id"]]
        for sample in shown[strategy]:
            assert sum(map(len, sample["flips"])) == 16 + 2 * remasks[sample["prompt_id"]]
            assert len(sample["drafts"]) == remasks[sample["prompt_id"]]
    # One schedule, whichever tokens they choose.
    assert rates.get_group("random")["rate"].tolist() == rates.get_group("high_entropy")["rate"].tolist()
    assert json.loads(heatmaps["settings"][0])["caveat"] == ""


def test_states_and_rates_by_hand():
    steps = ["c0 c1", "c2 r2 r0", "c2 r1 c1"]
    events = [
        {"step": step, "action": {"c": "commit", "r": "remask"}[action], "position": int(position), "token": 7}
        for step, written in enumerate(steps)
        for action, position in written.split()
    ]
    traces = Traces("3 steps", 0, 42, {"x": [["##.", ".#.", ".##"]]}, {"x": [events]})
    assert np.array(STATES)[traces.states("x")].tolist() == [
        ["newly unmasked", "newly unmasked", "masked"],
        ["remasked", "stable", "committed and remasked"],
        ["masked", "replaced", "newly unmasked"],
    ]
    columns = traces.replacement_rates()[["remasks", "rate", "lost_rate", "visible"]]
    assert columns.values.tolist() == [[0, 0, 0, 2], [2, 1, 0.5, 1], [1, 1, 0, 2]]


def test_cells_and_parts_without_events_are_kept_and_get_a_caveat(tmp_path, monkeypatch):
    old, save = Study(tmp_path, strategies=["random"], **SIZES), CellWriter.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    study = Study(tmp_path, strategies=["none", "random", "high_entropy"], **SIZES)
    with monkeypatch.context() as patch:
        patch.setattr(sample_files, "SAMPLE_SCHEMA", SAMPLE_SCHEMA.remove(SAMPLE_SCHEMA.get_field_index("events")))
        old.generate()
        patch.setattr(CellWriter, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            Study(tmp_path, strategies=["high_entropy"], **SIZES).generate(batch_size=3)

    shown = replays(study.score())
    found = {strategy: [sample["has_events"] for sample in samples] for strategy, samples in shown.items()}
    assert found == {"none": [True] * 4, "random": [False] * 4, "high_entropy": [False] * 3 + [True]}
    rates, heatmaps = figure_data(study)
    assert rates["has_events"].all().to_dict() == {"none": True, "random": False, "high_entropy": False}
    assert "random, high_entropy were stored with their masks only" in json.loads(heatmaps["settings"][0])["caveat"]
