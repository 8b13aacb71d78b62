"""What other libraries write is read back, and no content gives anything but rows or a UserError."""

import csv
import gzip
import io
import json
from contextlib import suppress
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from care_eval.errors import UserError
from care_eval.records import read_document, read_records
from care_eval.records import rows as readers

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80)
texts = st.text(st.sampled_from(list(' ,;\t\n"\\[]{}:aé\u2028\x85😀0')), max_size=12)
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def write(suffix, content, zipped=False):
        path = folder / f"file.{suffix}{'.gz' * zipped}"
        path.write_bytes(gzip.compress(content) if zipped else content)
        return path

    return write


@seeded
@given(
    rows=st.lists(st.tuples(texts, st.floats(0, 1)), max_size=5),
    delimiter=st.sampled_from(",;\t"),
    title=st.sampled_from(["", "Results\n", "Run 2, final; really\n\n"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    mark=st.sampled_from(".,"),
    encoding=encodings,
    zipped=st.booleans(),
)
def test_a_table_is_read_as_it_was_written(save, rows, delimiter, title, line_end, mark, encoding, zipped):
    table = io.StringIO()
    writer = csv.writer(table, delimiter=delimiter, lineterminator="\n")
    writer.writerows([("Text", "My Score"), *((text, repr(x).replace(".", mark)) for text, x in rows)])
    path = save("csv", (title + table.getvalue()).replace("\n", line_end).encode(encoding), zipped)
    assert [(row.text("text"), row.number("my_score")) for row in read_records(path, ["text"], list)] == rows


@seeded
@given(
    items=st.lists(values, max_size=5), indent=st.sampled_from([None, 1]), window=st.integers(1, 9), encoding=encodings
)
def test_a_json_list_is_read_alike_wherever_the_window_cuts_it(save, items, indent, window, encoding):
    rows, pieces = [{"x": item} for item in items], readers.read_pieces
    path = save("json", json.dumps(rows, indent=indent, ensure_ascii=indent is None).encode(encoding))
    with patch.multiple(readers, _WINDOW_CHARACTERS=window, read_pieces=lambda file: pieces(file, window)):
        assert [record.fields for record in read_records(path)] == rows
    path = save("jsonl", "".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in rows).encode("utf-8"))
    assert [record.fields for record in read_records(path)] == rows


@seeded
@given(rows=st.lists(st.tuples(st.none() | texts, st.lists(texts, max_size=2)), max_size=6), zipped=st.booleans())
def test_parquet_is_read_as_it_was_written(save, rows, zipped):
    rows = [{"text": text, "all": some, "inner": {"a": text}, "pairs": [("k", text)]} for text, some in rows]
    text = pa.string()
    kinds = {"text": text, "all": pa.list_(text), "inner": pa.struct({"a": text}), "pairs": pa.map_(text, text)}
    pq.write_table(pa.Table.from_pylist(rows, pa.schema(kinds)), content := io.BytesIO(), row_group_size=4)
    assert [record.fields for record in read_records(save("parquet", content.getvalue(), zipped))] == rows


@seeded
@given(value=values, encoding=encodings, zipped=st.booleans())
def test_a_document_is_read_as_it_was_written(save, value, encoding, zipped):
    for suffix, dump in (("json", json.dumps), ("yaml", yaml.safe_dump)):
        assert read_document(save(suffix, dump({"key": value}).encode(encoding), zipped)) == {"key": value}


_SCRAPS = [
    b"text",
    b'"text"',
    b"\xff",
    b"\xff\xfe",
    b"\0",
    b"1e",
    b"&a ",
    b"*a",
    b"<<: ",
    b"!!int ",
    b"? ",
    b"- ",
    b": ",
]


@settings(seeded, max_examples=200)
@given(scraps=st.lists(st.sampled_from(_SCRAPS + [bytes([byte]) for byte in b'{}[]",;\t\r\n\\ 0']), max_size=12))
def test_any_content_gives_rows_or_a_message_that_names_the_file(save, scraps):
    for suffix in ("jsonl", "json", "csv", "tsv", "txt", "yaml"):
        path = save(suffix, b"".join(scraps))
        try:
            if suffix in ("json", "yaml"):
                with suppress(UserError):
                    read_document(path)
            assert all(isinstance(row.text("text"), str) for row in read_records(path, ["text"], list))
        except UserError as error:
            assert str(path) in str(error)
