import re
import tempfile
from pathlib import Path

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st
from support.studies import cell_of

from care_eval.errors import UserError
from care_eval.store.files import read_table, write_table
from care_eval.store.samples import CellWriter, is_stored
from care_eval.study.layout import StorePaths
from care_eval.study.specs import Corpus, ModelSpec, PromptSet

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
names = st.text() | st.lists(st.sampled_from(["..", "/", ".", "\\", "{a}", "$(x)", "é", "a" * 200])).map("".join)
REVISIONS = {"model": "1"}


def one_cell(model="m", strategy="none", unmask_temp=0.0):
    sizes = {"samples": 9, "prefix_tokens": 1, "generate_tokens": 1}
    prompts = PromptSet(model=ModelSpec(name=model), corpus=Corpus(task="sotu_prefix"), seed=1, **sizes)
    return cell_of(prompts, strategy, 1, unmask_temp, 1.0)


@seeded
@given(texts=st.lists(st.text() | st.just("sha256:" + "0" * 64)), settings=st.dictionaries(st.text(), st.text()))
def test_a_table_comes_back_with_its_provenance(texts, settings):
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder, "a"), pa.table({"text": pa.array(texts, pa.string())}), {"settings": settings})
        table, provenance = read_table(Path(folder, "a"))
    assert (table["text"].to_pylist(), provenance["settings"]) == (texts, settings)


@seeded
@given(order=st.permutations(range(9)), runs=st.lists(st.tuples(st.integers(1, 4), st.booleans()), max_size=4))
def test_however_runs_are_cut_and_their_parts_damaged_the_cell_holds_each_sample_once(order, runs):
    with tempfile.TemporaryDirectory() as folder:
        store, cell, kept = StorePaths(Path(folder)), one_cell(), set()
        for size, is_damaged in [*runs, (9, False)]:
            writer, before = CellWriter(store, cell, REVISIONS), set(store.parts(cell).glob("*"))
            assert {number for number in order if not writer.lacks(number)} == kept
            if batch := [number for number in order if writer.lacks(number)][:size]:
                writer.save([{"prompt_id": number, "text": f"text {number}"} for number in batch], {})
            for part in set(store.parts(cell).glob("*")) - before if is_damaged else ():
                part.write_bytes(part.read_bytes()[:-size])
            kept |= set() if is_damaged else set(batch)
            assert not is_stored(store, cell, REVISIONS)
        writer.join(range(9))
        assert read_table(store.samples(cell))[0]["text"].to_pylist() == [f"text {number}" for number in range(9)]
        assert [file for file in store.root.rglob("*") if file.is_file()] == [store.samples(cell)]


@settings(seeded, max_examples=100)
@given(one=names, other=names, temperatures=st.tuples(st.floats(0, 1e9), st.floats(0, 1e9)))
def test_any_name_gives_a_plain_path_of_its_own_inside_the_store(one, other, temperatures):
    store = StorePaths(Path("/store"))
    paths = [store.samples(one_cell(name, unmask_temp=t)) for name, t in zip((one, other), temperatures, strict=True)]
    assert (paths[0] == paths[1]) == (one == other and temperatures[0] == temperatures[1])
    assert re.fullmatch(r"/store/samples(/\w[\w.+-]{0,200}){4}", str(paths[0]), re.ASCII)
    try:
        named = store.inside(one)
    except UserError:
        return
    assert store.root in (named, *named.parents)
    assert ".." not in named.parts
