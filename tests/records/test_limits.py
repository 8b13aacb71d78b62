"""Each input here would take gigabytes if it were read. One process with a cap on its memory must refuse them all."""

import gzip
import json
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from care_eval.records import read_document, read_records
from care_eval.records.documents import MAX_NESTING
from care_eval.records.files import MAX_ROW_CHARACTERS

MIB = 2**20
_CAPPED = """
import json, resource, sys
from pathlib import Path

import psutil

import care_eval.store.zips as zips
from care_eval.planning.config_file import read_config_file
from care_eval.errors import UserError
from care_eval.records import read_document, read_records
from care_eval.tasks.selection import select_documents

def sample(path):
    return len(select_documents((row.text("text") for row in read_records(path)), 0, 250, 100, "corpus").prompts)

def unpack(path):
    (folder := path.with_suffix("")).mkdir()
    return zips.unpack_zip(path, folder)

readers = {"rows": sample, "document": read_document, "config": read_config_file, "zip": unpack}
room = psutil.Process().memory_info().data + 128 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (room, room))
results = {}
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        results[path.name] = str(readers[path.name.partition("-")[0]](path))
    except (UserError, MemoryError) as error:
        results[path.name] = f"{type(error).__name__}: {error}"
print(json.dumps(results))
"""
EXPECTED = {
    "rows-line.txt.gz": "line 1 passes the limit of 16,777,216 characters",
    "rows-item.json.gz": "line 1 passes the limit of 16,777,216 characters",
    "rows-quote.csv.gz": "line 2 passes the limit of 16,777,216 characters",
    "rows-blank.jsonl.gz": "unpacks to more than the limit of 256 MiB",
    "rows-deep.jsonl": "limit of 100 levels",
    "rows-repeats.parquet": "unpacks to more than the limit",
    "rows-nested.parquet": "unpacks to more than the limit",
    "rows-cell.parquet": "row 1 passes the limit",
    "document-long.yaml.gz": "limit of 1,048,576 characters",
    "document-deep.json": "limit of 100 levels",
    "document-deep.yaml": "limit of 100 levels",
    "document-chain.yaml": "limit of 100 levels",
    "document-aliases.yaml": "limit of 1,000,000 values",
    "config-cells.json": "1,000,000,000 cells pass the limit of 100,000",
    "zip-zeros.zip": "unpacks to more than the limit",
    "zip-table.zip": "unpacks to more than the limit",
}


def write_inputs(folder):
    def packed(name, start, megabyte, count):
        # Gzip members may follow one another, so one is packed and repeated.
        (folder / name).write_bytes(gzip.compress(start) + gzip.compress(megabyte) * count)

    packed("rows-line.txt.gz", b"", b"a" * MIB, 200)
    packed("rows-item.json.gz", b'[{"text": "', b"a" * MIB, 200)
    packed("rows-quote.csv.gz", b'text\n"', (b"a" * 1023 + b"\n") * 1024, 200)
    packed("rows-blank.jsonl.gz", b"", b"\n" * MIB, 2000)
    packed("document-long.yaml.gz", b"", b"a" * MIB, 200)
    book = json.dumps({"text": "abcdefg " * (MIB // 8)}).encode()
    packed("rows-books.jsonl.gz", b"", book + b"\n", 250)

    repeats = pa.DictionaryArray.from_arrays(pa.array([0] * 5000), ["a" * MIB])
    tables = {"repeats": repeats, "nested": pa.ListArray.from_arrays([0, 5000], repeats)}
    for name, column in (tables | {"cell": ["a" * (MAX_ROW_CHARACTERS + 1)]}).items():
        pq.write_table(pa.table({"text": column}), folder / f"rows-{name}.parquet", store_schema=False)

    for name in ("rows-deep.jsonl", "document-deep.json", "document-deep.yaml"):
        (folder / name).write_text("[" * 500_000)
    for name, levels, width in (("chain", 200, 1), ("aliases", 12, 10)):
        lines = (f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * width)}]\n" for n in range(levels))
        (folder / f"document-{name}.yaml").write_text("k0: &k0 [a]\n" + "".join(lines))
    many = list(range(1, 1001))
    grid = {"models": "markov", "tasks": "sotu_prefix", "strategies": "none"}
    grid |= dict.fromkeys(("steps", "seeds", "unmask_temp"), many)
    (folder / "config-cells.json").write_text(json.dumps({"studies": {"all_of_it": {"grids": [grid]}}}))

    with (
        zipfile.ZipFile(folder / "zip-zeros.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("zeros", "w") as member,
    ):
        for _ in range(257):
            member.write(bytes(MIB))
    with zipfile.ZipFile(folder / "zip-table.zip", "w") as archive:
        archive.write(folder / "rows-repeats.parquet", "store/a.parquet")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_inputs_past_a_limit_are_refused_and_long_ones_sampled_under_a_cap_on_memory(tmp_path):
    write_inputs(tmp_path)
    done = subprocess.run([sys.executable, "-c", _CAPPED, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert results.pop("rows-books.jsonl.gz") == "250"
    assert {name: said for name, said in results.items() if EXPECTED[name] not in said} == {}
    assert results.keys() == EXPECTED.keys()
    assert not list((tmp_path / "zip-zeros").iterdir())


def test_inputs_at_a_limit_are_read(tmp_path):
    (tmp_path / "a.txt").write_text("a" * MAX_ROW_CHARACTERS)
    assert [len(record.text("text")) for record in read_records(tmp_path / "a.txt")] == [MAX_ROW_CHARACTERS]
    nested = "[" * MAX_NESTING + "1" + "]" * MAX_NESTING
    for name in ("a.json", "a.yaml"):
        (tmp_path / name).write_text(nested)
        assert read_document(tmp_path / name) == json.loads(nested)
