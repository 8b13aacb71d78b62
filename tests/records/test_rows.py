import gzip
import json

import pandas as pd
import pytest

from care_eval.errors import UserError
from care_eval.records import read_records

TEXTS = [' one, "two"; three', "NA", "007", "", "line\nbreak \u2028 é"]


def texts_of(path):
    return [record.text("text") for record in read_records(path)]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv", "parquet"])
def test_every_format_gives_the_same_texts(tmp_path, suffix, zipped):
    frame, path = pd.DataFrame({"Text": TEXTS}), tmp_path / f"rows.{suffix}"
    {
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True, force_ascii=False),
        "json": lambda: frame.to_json(path, orient="records"),
        "csv": lambda: frame.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n"),
        "tsv": lambda: frame.to_csv(path, sep="\t"),
        "parquet": lambda: frame.to_parquet(path),
    }[suffix]()
    if zipped:
        content, path = path.read_bytes(), tmp_path / f"rows.{suffix}.gz"
        path.write_bytes(gzip.compress(content))
    assert texts_of(path) == TEXTS


def test_blank_rows_of_a_table_are_no_rows(tmp_path):
    (tmp_path / "rows.csv").write_text("\nid,text\n1,a\n  \n,\n\n2,\n")
    assert texts_of(tmp_path / "rows.csv") == ["a", ""]


def test_plain_text_has_a_document_on_each_line(tmp_path):
    (tmp_path / "rows.txt").write_bytes(b"one\r\n\r\n two\n")
    assert texts_of(tmp_path / "rows.txt") == ["one", " two"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "line 2 is not JSON"),
        ("a.jsonl", b'{"text": "a"}\n\n{"body": "a"}\n', r"line 3 has no field 'text' \(it has: body\)"),
        ("a.jsonl", b'{"text": 5}', "text must be text"),
        ("a.jsonl", b"[1]", "must be an object"),
        ("a.jsonl", json.dumps({"text": "\ud800"}).encode(), "surrogate"),
        ("a.csv", b"id,text\n1,a,b\n", "line 2 has 3 values"),
        ("a.csv", b"text,Text\na,b\n", "differ only in case"),
        ("a.txt", b"caf\xe9", "not UTF-8"),
        ("a.jsonl.gz", b"plain", "Cannot read"),
        ("a.parquet", b"plain", "Cannot read"),
        ("a.xlsx", b"", "Cannot tell the format"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message) as error:
        texts_of(tmp_path / name)
    assert name in str(error.value)
