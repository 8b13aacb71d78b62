"""A cell with more or fewer samples takes those that are stored, and equals a fresh one."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest
from support.downstream import STORY, save_long_model, saved
from support.plugins import save_strategies
from support.studies import Study

from care_eval.stages import batches, generate
from care_eval.stages.estimate import generation_costs
from care_eval.stages.reuse import held_samples
from care_eval.store.files import read_table, write_table
from care_eval.store.manifests import write_manifest
from care_eval.store.samples import saved_rows
from care_eval.tasks.prompts import Prompts

WORDS = ["the", "people", "of", "our", "nation", "and", "world"]
LINES = [" ".join(WORDS[(n + k) % 7] for k in range(1 + n % 5)) + f" {n}" for n in range(24)]
ROWS = {
    "prompts": [{"text": line} for line in LINES],
    "gsm8k": [{"question": f"{line}?", "answer": f"#### {n}"} for n, line in enumerate(LINES)],
    "hellaswag": [STORY | {"ctx_a": line, "label": "0"} for line in LINES],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_long_model(tmp_path_factory.mktemp("long"))


@pytest.fixture
def decoded(monkeypatch):
    """The number of prompts in each batch that is decoded."""
    sizes, decode = [], batches.generate
    monkeypatch.setattr(
        batches, "generate", lambda *given, **more: sizes.append(len(given[1])) or decode(*given, **more)
    )
    return sizes


def stored(study, cell=0):
    return read_table(study.store.samples(study.plan.cells[cell]))[0]


def likelihoods(study):
    (shard,) = study.plan.shards
    files = study.store.choices(shard.prompts, shard.likelihood_draws, shard.prompts.samples)
    return pd.concat(map(pd.read_parquet, files), ignore_index=True)


@pytest.mark.parametrize("task", ["markov", "sotu_prefix", *ROWS])
def test_a_grown_cell_generates_only_what_is_new_and_a_shrunk_one_nothing(tmp_path, task, model, corpus, decoded):
    grid = {"strategies": ["random"], "steps": [2], "generate_tokens": 4, "token_temp": [1], "data": str(corpus)}
    grid |= {} if task == "markov" else {"models": [model], "tasks": [task]}
    grid |= {"data": saved(tmp_path / "rows.jsonl", ROWS[task])} if task in ROWS else {}

    def study(folder, samples):
        decoded.clear()
        return Study(tmp_path / folder, None, {"likelihood_draws": 1}, **grid, samples=samples)

    small, fresh = study("grown", 12).generate(), study("fresh", 18).generate()
    grown = study("grown", 18)
    assert list(held_samples(grown.store, grown.plan.work).values()) == [(12, 6)]
    assert stored(grown.generate()).equals(stored(fresh))
    assert sum(decoded) == 6

    shrunk = study("fresh", 12)
    assert list(held_samples(shrunk.store, shrunk.plan.work).values()) == [(12, 0)]
    traces = ["trace", "events"] if task in ("gsm8k", "hellaswag") else []
    assert stored(shrunk.generate()).drop_columns(traces).equals(stored(small).drop_columns(traces))
    # Figures need the traces of the first ten texts, and those of `prompts` are others now.
    untraced = {*stored(small)["prompt_id"].to_pylist()[:10]} - {*stored(fresh)["prompt_id"].to_pylist()[:10]}
    assert bool(untraced) == (task in ROWS)
    assert sum(decoded) == (len(untraced) if task == "prompts" else 0)
    if task == "hellaswag":
        pd.testing.assert_frame_equal(likelihoods(grown), likelihoods(fresh), check_exact=True)


def test_likelihoods_of_fewer_items_need_no_model(tmp_path, model, monkeypatch):
    grid = {"models": [model], "tasks": ["hellaswag"], "data": saved(tmp_path / "rows.jsonl", ROWS["hellaswag"])}
    grid |= {"strategies": ["none"], "steps": [1], "generate_tokens": 2}
    more = Study(tmp_path, None, {"likelihood_draws": 1}, **grid, samples=4).generate()
    monkeypatch.setattr(generate, "load_generator", None)
    fewer = likelihoods(Study(tmp_path, None, {"likelihood_draws": 1}, **grid, samples=2).generate())
    assert len(fewer) == 2 and all(
        row in likelihoods(more).map(str).values.tolist() for row in fewer.map(str).values.tolist()
    )


def test_budgets_are_searched_as_in_a_fresh_store_and_no_trial_is_repeated(tmp_path, corpus, monkeypatch):
    grid = {"strategies": ["threshold", "threshold:tau=0.5"], "steps": None, "nfe": [4], "generate_tokens": 6}
    grid |= {"data": str(corpus)}
    fresh, decode, done = Study(tmp_path / "fresh", **grid, samples=19).generate(), batches.ShardRun._decode, []

    def noting(self, writer, batch, cache):
        done.extend((str(writer.cell), prompt.prompt_id) for prompt in batch)
        decode(self, writer, batch, cache)

    monkeypatch.setattr(batches.ShardRun, "_decode", noting)
    Study(tmp_path / "grown", **grid, samples=17).generate()
    grown = Study(tmp_path / "grown", **grid, samples=19).generate()
    assert len(set(done)) == len(done) > 2 * 19
    files = [*fresh.store.root.glob("samples/**/*.parquet"), *fresh.store.root.glob("budgets/**/*.json")]
    assert len(files) == 4
    for file in files:
        assert grown.store.inside(fresh.store.relative(file)).read_bytes() == file.read_bytes()


@pytest.mark.parametrize("task", ["markov", "gsm8k"])
def test_a_dial_is_tried_on_the_same_prompts_at_any_size(tmp_path, task, model, corpus):
    grid = {"strategies": ["threshold"], "steps": None, "nfe": [3], "generate_tokens": 6, "data": str(corpus)}
    if task in ROWS:
        grid |= {"models": [model], "tasks": [task], "data": saved(tmp_path / "rows.jsonl", ROWS[task])}
    studies = (Study(tmp_path, **grid, samples=samples).generate() for samples in (10, 17))
    fewer, more = (saved_rows(each.store, each.plan.work[0].dialled(0.0), ()).keys() for each in studies)
    assert len(fewer) == 8 and fewer == more


def other_tokens(study):
    file = study.store.prompts(study.plan.cells[0].prompts.stem)
    prompts, settings = Prompts.load(file), read_table(file)[1]["settings"]
    first, *rest = prompts.prompts
    replace(prompts, prompts=[replace(first, prefix_ids=first.prefix_ids[::-1]), *rest]).save(file, settings)
    write_manifest(study.store.manifest("prompts", study.plan.cells[0].prompts.stem), study.store, [file], {})


def other_revision(study):
    table, provenance = read_table(path := study.store.samples(study.plan.cells[0]))
    write_table(path, table, provenance | {"revisions": provenance["revisions"] | {"corpus": "older"}})


@pytest.mark.parametrize(
    ("change", "generated"),
    [
        (other_tokens, 3),
        (other_revision, 6),
        (lambda study: shutil.rmtree(study.store.root / "prompts"), 6),
        (lambda study: study.store.samples(study.plan.cells[0]).write_bytes(b"PAR1"), 6),
    ],
)
def test_a_sample_that_is_not_known_to_be_the_same_is_generated(tmp_path, corpus, decoded, change, generated):
    grid = {"strategies": ["none"], "steps": [2], "data": str(corpus)}
    change(Study(tmp_path, **grid, samples=4).generate())
    decoded.clear()
    Study(tmp_path, **grid, samples=6).generate()
    assert sum(decoded) == generated


@pytest.mark.parametrize("other", [{"seeds": [7]}, {"steps": [3]}, {"generate_tokens": 11}, {"unmask_temp": [0.5]}])
def test_nothing_is_taken_from_a_cell_that_differs_in_more(tmp_path, corpus, decoded, other):
    grid = {"strategies": ["none"], "steps": [2], "data": str(corpus)}
    Study(tmp_path, **grid | other, samples=4).generate()
    decoded.clear()
    Study(tmp_path, **grid, samples=6).generate()
    assert sum(decoded) == 6


@pytest.mark.parametrize(("budget", "counted"), [({}, 1), ({"flops": [1e12]}, 3)])
def test_samples_without_flops_are_taken_unless_a_budget_needs_those(tmp_path, model, corpus, budget, counted):
    grid = {"models": [model], "strategies": ["none"], "steps": [2], "generate_tokens": 2, "data": str(corpus)}
    earlier = Study(tmp_path, **grid, samples=2).generate()
    table, provenance = read_table(path := earlier.store.samples(earlier.plan.cells[0]))
    write_table(path, table.drop_columns(["flops", "events"]), provenance)
    assert len(stored(Study(tmp_path, **grid | budget, samples=3).generate())["flops"].drop_null()) == counted


def test_a_plug_ins_samples_are_not_taken_without_its_own_flops(tmp_path, corpus, decoded):
    top, grid = {"plugins": [str(save_strategies(tmp_path))]}, {"strategies": ["unsure"], "data": str(corpus)}
    earlier = Study(tmp_path, top, **grid, samples=2).generate()
    table, provenance = read_table(path := earlier.store.samples(earlier.plan.cells[0]))
    write_table(path, table.drop_columns(["plugin_flops", "plugin_share"]), provenance)
    assert stored(Study(tmp_path, top, **grid, samples=3).generate())["plugin_flops"].null_count == 0
    decoded.clear()
    Study(tmp_path, top, **grid, samples=4).generate()
    assert decoded == [1]


def test_the_dry_run_and_the_plan_count_what_will_be_generated(tmp_path, corpus, command):
    Study(tmp_path, data=str(corpus), steps=None, nfe=[6], unmask_temp=[0]).generate()
    flags = f"run --model markov --tasks sotu_prefix --data {corpus} --nfe 6 --unmask_temp 0 --seeds 1 --dry_run"
    flags += f" --prefix_tokens 4 --generate_tokens 12 --outputs {tmp_path} --samples"
    more, fewer = (command(*flags.split(), samples)[1].splitlines()[0] for samples in (8, 4))
    assert more == "2 cells: 0 stored, 2 to generate. Those have 12 of their samples, and lack 4."
    assert fewer == "2 cells: 2 stored, 0 to generate."
    larger = Study(tmp_path, data=str(corpus), steps=None, nfe=[6], samples=8)
    cost = generation_costs(larger.jobs, larger.plan, use_measured=False)["markov"]
    assert cost.hours_left == pytest.approx(cost.hours / 4)
