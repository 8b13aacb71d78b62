"""A long shard is split into searches, pieces and a join, which change no sample."""

import json
import threading
from collections import Counter

import pandas as pd
import pytest
import yaml
from support.downstream import save_long_model, study_of
from support.paths import ROOT
from support.studies import Clone, Study, config_of, read_samples

from care_eval.planning.config_file import parse_config
from care_eval.planning.jobs import Jobs
from care_eval.runner.canary import plan_canaries
from care_eval.runner.run import stale_files
from care_eval.stages import batches, generate
from care_eval.stages.batches import longest_first, of_similar_length
from care_eval.stages.failures import CellsFailed
from care_eval.store.locks import native_lock, shared, take
from care_eval.tasks.prompts import Prompt

GRID = {"strategies": ["high_entropy", "threshold"], "steps": None, "nfe": [6], "unmask_temp": [0.25], "samples": 12}
GRID |= {"generate_tokens": 8}


def slow(minutes):
    """By this estimate `markov` feeds 1.6 tokens a second, so the cells of `GRID` take 18 minutes."""
    return {"resources": {"tokens_per_second": 0.01, "max_runtime_minutes": minutes}}


def names(study):
    return [job.piece.name for job in study.generation]


@pytest.fixture(scope="module")
def whole(tmp_path_factory, corpus):
    return Study(tmp_path_factory.mktemp("whole"), data=str(corpus), **GRID).generate()


def assert_same_files(store, whole):
    files = [*whole.store.root.glob("samples/**/*.parquet"), *whole.store.root.glob("budgets/**/*.json")]
    assert len(files) == 4
    for file in files:
        assert (store / whole.store.relative(file)).read_bytes() == file.read_bytes()


def test_through_the_workflow_a_split_cell_equals_the_whole_one(tmp_path, corpus, whole):
    clone = Clone(tmp_path, config_of(slow(40), data=str(corpus), **GRID))
    clone.snakemake("generate")
    store = tmp_path / "results/store"
    assert_same_files(store, whole)
    assert read_samples(store).query("strategy == 'high_entropy'")["remasks"].gt(0).all()
    spent = {
        path.parent.name: json.loads(path.read_text())["nfe"] for path in store.glob("manifests/generate/**/*.json")
    }
    assert spent.keys() == {"search1of2", "search2of2", "piece1of2", "piece2of2", "sotu_prefix"}
    assert sum(spent.values()) == whole.total("nfe")
    assert spent["sotu_prefix"] == 0 and min(spent["piece1of2"], spent["piece2of2"]) > 0

    clone.configure(config_of(slow(20), data=str(corpus), **GRID))
    assert "Nothing to be done" in clone.snakemake("generate", "--dry-run")
    # A join alone could not make a damaged cell again.
    next(store.glob("samples/**/*.parquet")).write_bytes(b"PAR1")
    assert "piece4of4" in clone.snakemake("generate", "--dry-run")


def test_another_split_loses_and_repeats_nothing_and_searches_once(tmp_path, corpus, whole, monkeypatch):
    decode, done, searches = batches.ShardRun._decode, [], []

    def noting(self, writer, batch, cache):
        done.extend((writer.cell.key, prompt.prompt_id) for prompt in batch)
        decode(self, writer, batch, cache)

    monkeypatch.setattr(batches.ShardRun, "_decode", noting)
    save = generate.save_search
    monkeypatch.setattr(generate, "save_search", lambda *given: searches.append(given[1].key) or save(*given))
    first, second = (Study(tmp_path, slow(minutes), data=str(corpus), **GRID).prepare() for minutes in (40, 20))
    assert (names(first)[2], names(second)[2]) == ("piece1of2", "piece1of4")
    for job in first.generation[:3]:
        first.generate_one(job)
    second.generate()
    assert_same_files(second.store.root, whole)
    assert set(Counter(done).values()) == set(Counter(searches).values()) == {1}


def test_a_join_loads_no_model_and_names_what_failed_in_a_piece(tmp_path, corpus, monkeypatch):
    study = Study(tmp_path, slow(20), data=str(corpus), strategies=["none", "random"]).prepare()
    decode, (*pieces, join) = batches.ShardRun._decode, study.generation

    def failing(self, writer, batch, cache):
        if writer.cell.strategy.name == "random" and self._progress._job == pieces[1].stem:
            raise ValueError("bug")
        decode(self, writer, batch, cache)

    def due():
        return {stale.file for stale in stale_files(study.jobs, "test")}

    with monkeypatch.context() as patch:
        patch.setattr(batches.ShardRun, "_decode", failing)
        for job in pieces:
            study.generate_one(job)
        assert due() == {study.store.manifest("generate", pieces[1].stem)}
        patch.setattr(generate, "load_generator", None)
        with pytest.raises(CellsFailed, match="ValueError: bug") as error:
            study.generate_one(join)
    assert error.value.others_finished and set(study.samples()["strategy"]) == {"none"}
    assert {study.store.manifest("generate", job.stem) for job in (pieces[1], join)} <= due()
    assert len(study.generate().samples()) == 12
    assert not due()


def test_pieces_share_the_likelihoods(tmp_path):
    model = save_long_model(tmp_path)
    studies = []
    for name, top in (("whole", None), ("split", {"resources": {"tokens_per_second": 3.5, "max_runtime_minutes": 20}})):
        (tmp_path / name).mkdir()
        grid = {"strategies": ["none"], "samples": 18, "generate_tokens": 2}
        studies.append(study_of(tmp_path / name, "hellaswag", model, top, {"likelihood_draws": 1}, **grid).generate())
    assert names(studies[1])[0] == "piece1of2"
    pd.testing.assert_frame_equal(studies[0].samples(), studies[1].samples())
    ours, theirs = (pd.concat(map(pd.read_parquet, sorted(s.store.root.glob("choices/**/*.parquet")))) for s in studies)
    assert len(ours) == 18
    pd.testing.assert_frame_equal(ours, theirs)


def test_pieces_hold_a_cell_together_and_keep_others_out(tmp_path):
    path, waited = tmp_path / "locks/cell.lock", threading.Event()
    with shared(path, pytest.fail), shared(path, pytest.fail):
        assert not take(native_lock(path), 0)
    lock = native_lock(path)
    assert take(lock, 0)
    with shared(path, lambda: waited.set() or lock.release()):
        assert waited.is_set()


def test_no_job_of_any_study_outlasts_the_limit_and_only_those_with_a_network_have_weights():
    jobs = Jobs(parse_config(yaml.safe_load((ROOT / "config.yaml").read_text())))
    assert any(job.piece for job in jobs.shards.values())
    for job in jobs.shards.values():
        demand = jobs.demand(job)
        assert 2 * (demand.seconds + demand.load_seconds) <= 60 * (1440 - 10), job.stem
        assert not (job.stage == "join" and demand.weights_gb)


def test_the_nodes_that_join_get_a_canary(tmp_path):
    study = Study(tmp_path, {"resources": {"tokens_per_second": 0.01}}, models=["llada-8b-base"])
    canaries = plan_canaries(study.jobs, "test", lambda job: {"gpu": int(study.jobs.demand(job).weights_gb > 0)})
    (without_gpu,) = (canary for canary in canaries.values() if not canary.placement["gpu"])
    assert [probe.name for probe in without_gpu.canary.probes] == ["joining"]


def test_batches_have_prompts_of_similar_length_and_cells_keep_their_order(tmp_path, masked_lm, monkeypatch):
    prompts = longest_first(Prompt(n, "", [0] * length, "", []) for n, length in enumerate([100, 4000, 104, 700, 102]))
    assert [len(of_similar_length(prompts[start:], 256)) for start in (0, 1, 2)] == [1, 1, 3]

    data = tmp_path / "rows.jsonl"
    data.write_text("".join(json.dumps({"text": "the " * words}) + "\n" for words in (1, 9, 2, 8)))
    decode, seen = batches.ShardRun._decode, []
    monkeypatch.setattr(batches.ShardRun, "_decode", lambda *given: seen.append(given[2]) or decode(*given))
    grid = {"models": [str(masked_lm)], "tasks": ["prompts"], "data": str(data), "strategies": ["none"], "steps": [2]}
    study = Study(tmp_path, **grid).generate(batch_size=2)
    assert [[prompt.prompt_id for prompt in batch] for batch in seen] == [[1, 3], [2, 0]]
    assert pd.read_parquet(study.store.samples(study.plan.cells[0]))["prompt_id"].tolist() == [0, 1, 2, 3]
