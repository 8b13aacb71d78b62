"""Files as people and spreadsheets save them give the clean file's result, or a message with the line."""

import gzip
import json
import math

import pytest
import yaml

from care_eval.errors import UserError
from care_eval.records import read_document, read_records

TEXTS = [" café, ouvert", "one\ntwo"]
TABLE = 'id,text\n1," café, ouvert"\n2,"one\ntwo"\n'


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def read(path):
    notes = []
    return [record.text("text") for record in read_records(path, ["text"], notes.append)], notes


@pytest.mark.parametrize(
    ("content", "skipped"),
    [
        (TABLE.replace("\n", "\r\n"), None),
        (TABLE.replace("\n", "\r"), None),
        ('ID ; Text \n1; " café, ouvert"\n2; "one\ntwo"', None),
        ('id; text\n1;  café, ouvert\n2;   "one\ntwo"\n', None),
        ('id\ttext\t\n1\t café, ouvert\t\n2\t"one\ntwo"\t\n', None),
        ("Samples, second run\n\n" + TABLE, "1 line above the header and 1 blank line"),
        ("Title,\nMade by,me\n,\n" + TABLE, "2 lines above the header and 1 blank line"),
        ('sep=;\nid;text\n1; café, ouvert\n2;"one\ntwo"\n', "1 line above the header"),
        ('Samples\ntext\n" café, ouvert"\n"one\ntwo"\n', "1 line above the header"),
        ("\n" * 99 + TABLE + ",\n", "100 blank lines"),
        (TABLE.replace("2,", "\ufeffid,text\n2,"), "1 repeated header"),
    ],
)
def test_a_table_in_any_dress_gives_the_same_texts_and_counts_the_rest(file, content, skipped):
    assert read(file("a.csv", content)) == (TEXTS, [f"a.csv: skipped {skipped}"] if skipped else [])


def test_blank_lines_are_counted_in_every_format_that_has_lines(file, capsys):
    assert read(file("a.txt", "a \n\n \nb")) == (["a", "b"], ["a.txt: skipped 2 blank lines"])
    assert len(list(read_records(file("a.jsonl", '{"text": "a"}\n\n\ufeff{"text": "b"}\n')))) == 2
    assert capsys.readouterr() == ("", "Note: a.jsonl: skipped 1 blank line.\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "1,a,x\nid,text,n\n2,b,y\n", "line 1 looks like data"),
        ("a.csv", TABLE + "Total\n", "line 5 has 1 value,"),
        ("a.csv", TABLE + '3,"open\n4,b\n', "line 5 has a quote"),
        ("a.tsv", 'text\n"Yes," he said\n', "line 2 has a quote"),
        ("a.csv", "id,txet\n1,a\n", "line 2 has no field 'text'.*Did you mean 'txet'"),
        ("a.txt", "é\n".encode() * 9000 + "é".encode("cp1252"), "line 9001 is not UTF-8"),
        ("a.jsonl", '{"text": "a"}\n{"text": "a", "text": "b"}', "line 2 .*'text' is given twice"),
        ("a.jsonl", '{"text": ' + "1" * 5000 + "}", "line 1 .*5000 digits"),
        ("a.json", '[\n{"text": "a"},\n{"text": "b"},\n]', "line 4 is not JSON"),
        ("a.json", '[{"text": "a"}\n{"text": "b"}]', "line 2 is not JSON"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}', "line 2 is not JSON"),
        ("a.json", '[{"text": "a"}]\n[{"text": "b"}]', "line 2 .*Extra data"),
        ("a.json", "[\n" + '{"text": "a"},\n' * 9000 + '{"body": 1}]', "line 9002, item 9001 has no field"),
        ("a.txt.gz", gzip.compress(b"a\nb\n", mtime=0)[:-4], "Cannot read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_ambiguous_or_broken_is_named_with_its_line(file, name, content, message):
    with pytest.raises(UserError, match=f"(?=.*{name}).*{message}"):
        read(file(name, content))


PROSE = "We the people, in order to form a more perfect union"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize(
    "text", ["Élan vital", "Привет мир", "Ωμέγα", "一个 人", "中文", "Āboli un", "“So” it is", "שלום"]
)
@pytest.mark.parametrize("rest", ["\nand more\n", "\r\n"])
def test_text_without_a_byte_order_mark_is_read_rightly_or_refused(file, encoding, text, rest):
    expected = (text + rest).splitlines()
    assert read(file("a.txt", f"\ufeff{text}{rest}".encode(encoding)))[0] == expected
    try:
        assert read(file("a.txt", (text + rest).encode(encoding)))[0] == expected
    except UserError as error:
        assert "byte-order mark" in str(error) and text[0] != "É"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "Привет".encode("utf-16-le"), "byte-order mark"),
        ("a.txt", "id\tText\r\n1\tone\r\n".encode("utf-16"), r"line 1 .*table with tabs.*\.tsv"),
        ("a.txt", 'Samples\n\n\t"text"\n0\t"one\ntwo"\n', "line 3 .*table with tabs"),
        ("a.txt", f"id\tsample\n1\t{PROSE}\n", "line 1 .*table with tabs"),
        ("a.txt.gz", gzip.compress(f"{PROSE}\t0.5\n{PROSE}\t0.25\n".encode(), mtime=0), "line 1 .*table with tabs"),
        ("a.txt", "text\none\n", r"line 1 .*header.*\.csv"),
        ("a.txt", TABLE, r"line 1 .*header.*\.csv"),
        ("a.txt", '{"id": 1, "text": "one"}\n', r"line 1 .*\.jsonl"),
        ("a.tsv", 'id\ttext\n1\t"Open\n2\tmiddle\n\n3\tshut"\n4\tlast\n', "line 2 has a quote that closes 3 lines on"),
        ("a.csv", "Title,\n\nbody,kind\none,text\ntwo,text\n", "line 3 looks like data.*line 4"),
        ("a.csv", 'body\n"one\n\ntext\ntwo"\n', "line 1 looks like data"),
        ("a.csv", "body\none\ntwo\nthree\ntext\nfive\n", "line 1 looks like data.*line 5"),
        ("a.csv", "id,body\n1,one\n2,text\n3,three\n", "line 1 looks like data"),
        ("a.csv", "body,kind\nso far,news\nso good,text\nthe end,news\n", "line 1 looks like data"),
        ("a.csv", "1,one\nid,text\n2,two\n", "line 1 looks like data"),
        ("a.csv", 'body\n"one\ntext\ntwo"\nthree\n', "line 1 looks like data"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_no_table_is_taken_for_text_and_no_document_for_a_title(file, name, content, message):
    with pytest.raises(UserError, match=f"(?=.*{name}).*{message}"):
        read(file(name, content))


@pytest.mark.parametrize(
    ("name", "content", "texts", "note"),
    [
        ("a.txt", "\tone two\n\tthree\n", ["\tone two", "\tthree"], ""),
        ("a.txt", "one\ttwo\ntext\nnul\0here", ["one\ttwo", "text", "nul\0here"], ""),
        ("a.txt", "ab\0\0\nb\n", ["ab\0\0", "b"], ""),
        ("a.txt", "a b\tc d\ne f\tg h\n", ["a b\tc d", "e f\tg h"], "each whole line was read as one text"),
        ("a.csv", f'"{PROSE}",\nid,text\n1,text\n', ["text"], "skipped 1 line above"),
        ("a.csv", "text\none\ntext\n", ["one", "text"], ""),
        ("a.csv", f'"{PROSE}"\nText\nmore\n', ["more"], "skipped 1 line above"),
        ("a.tsv", 'id\ttext\n1\t"one\ntwo"\n2\t"a ""b"""\n', ["one\ntwo", 'a "b"'], ""),
        ("a.tsv", 'text\n"a\nb\nc"\nd\n', ["a\nb\nc", "d"], "quotes join several lines into one text"),
        ("a.tsv", 'text\n"Yes."\nHe said "no".\n', ["Yes.", 'He said "no".'], "quotes were taken off"),
    ],
)
def test_what_only_resembles_these_is_read_and_a_doubt_is_noted(file, name, content, texts, note):
    found, notes = read(file(name, content))
    assert (found, len(notes)) == (texts, bool(note))
    assert note in "".join(notes)


def numbers(file, *values):
    path = file("a.csv", "id;x\n" + "".join(f"1;{value}\n" for value in values))
    return [record.number("x") for record in read_records(path)]


def test_a_decimal_mark_is_known_by_the_other_numbers_of_its_file(file):
    assert numbers(file, "36,125", "0,25", "1E-01", " 12 ", ",5") == [36.125, 0.25, 0.1, 12, 0.5]
    assert numbers(file, "36.125", "12") == [36.125, 12]
    assert all(map(math.isnan, numbers(file, "", "NA", "nan", "#N/A")))


@pytest.mark.parametrize("values", [["1,024"], ["1,024", "0.5"], ["1.024", "0,5"], ["1,024", "0,5", "0.5"]])
def test_a_mark_that_may_stand_for_thousands_is_refused(file, values):
    with pytest.raises(UserError, match=r"line 2: .* could be 1\.024 or 1024"):
        numbers(file, *values)


@pytest.mark.parametrize("value", ["1.234,5", "1 234", "1_0", "50%", "inf", "1e999", "#DIV/0!", "True"])
def test_what_is_no_plain_number_is_refused(file, value):
    with pytest.raises(UserError, match="line 2: x must be a finite number"):
        numbers(file, value)


def test_yaml_numbers_are_what_they_look_like(file):
    text = "[1e-1, 1E3, 1.5e2, 042, '1e-1', 4186032957e20315, 2026-01-31]"
    assert read_document(file("a.yaml", text)) == [0.1, 1000, 150, 42, "1e-1", "4186032957e20315", "2026-01-31"]


@pytest.mark.parametrize("directive", ["", "%YAML 1.1\n---\n", "%YAML 1.2\n---\n"])
def test_yaml_words_mean_the_same_in_either_version(file, directive):
    text = directive + "[no, On, 'no', y, 042, .5e3, random:fraction=0.1, {a: [1]}, !!str no]"
    assert read_document(file("a.yaml", text)) == [
        False,
        True,
        "no",
        "y",
        42,
        500,
        "random:fraction=0.1",
        {"a": [1]},
        "no",
    ]


@pytest.mark.parametrize("digest", ["0186032957820315", "0123456701234567", "4186032957820315", "0e86032957820315"])
def test_a_digest_that_pyyaml_wrote_stays_text(file, digest):
    assert read_document(file("a.yaml", yaml.safe_dump({"digest": digest}))) == {"digest": digest}


def test_a_json_list_is_read_as_python_writes_it(file):
    content = json.dumps([{"text": "a", "x": math.nan, "top": math.inf, "id": 2**64, "cut": "\ud83d"}])
    (row,) = read_records(file("a.json", content))
    assert math.isnan(row.number("x"))
    assert [row.value(name) for name in ("top", "id", "cut")] == [math.inf, 2**64, "\ud83d"]


def test_a_merged_key_may_be_overridden(file):
    assert read_document(file("a.yml", "a: &a {x: 1, y: 2}\nb: {<<: *a, x: 3}"))["b"] == {"x": 3, "y": 2}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "a:\n  b: 1\n  c: 2\n  b: 3", "line 4 .*'b' is given twice"),
        ("a.yaml", "a: &a {x: 1}\nb:\n  <<: *a\n  y: 1\n  y: 2", "line 5 .*'y' is given twice"),
        ("a.yaml", "a:\n  <<: {x: 1, x: 2}", "line 2 .*'x' is given twice"),
        (
            "a.json",
            '{"b": {"b": "}"},\n"c": [{"b": 1}],\n"\\u0062": 2}',
            "is not valid JSON: the key 'b' is given twice",
        ),
        ("a.yaml", "a:\n  <<: {x: 1}\n  <<: {y: 2}", "line 3 .*'<<' is given twice"),
        ("a.yaml", "a: 1\rb: {c:[1]}", "line 2 .*colon needs a space"),
        ("a.yaml", "a:\n\tb: 1", "line 2 is not valid YAML"),
        ("a.yaml", "a: 1\nb: \x00", "line 2 .*control character"),
        ("a.yaml", "a: &a [*a]", "line 1 .*inside the value"),
        ("a.yaml", "a: !!int x", "line 1 .*cannot be read as int"),
        ("a.yaml", "a: !!python/name:os.getcwd", "line 1 .*constructor"),
        ("a.json", '{"a": 1,\n}', "line 2 is not valid JSON"),
        ("a.json", "", "line 1 is not valid JSON"),
    ],
)
def test_a_broken_document_is_named_with_its_line(file, name, content, message):
    with pytest.raises(UserError, match=f"{name},? {message}"):
        read_document(file(name, content))


def test_a_line_of_many_lists_is_not_taken_for_a_deep_one(file):
    row = {"text": "[" * 500 + '"', "ids": [[1]] * 500}
    assert [record.fields for record in read_records(file("a.jsonl", json.dumps(row)))] == [row]


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.txt", "你好世界\n" * 3, "utf-16-be"),
        ("a.txt", "สวัสดี ครับ\n" * 3, "utf-16-be"),
        ("a.txt", "Привет мир", "utf-32-le"),
        pytest.param("a.txt", "“So” it is\n" * 9000, "utf-16-be", id="long"),
        ("a.csv", "一二三,text\n1,one\n", "utf-16-le"),
    ],
)
def test_text_without_a_mark_is_never_read_as_other_text(file, name, text, encoding):
    with pytest.raises(UserError, match="byte-order mark"):
        read(file(name, text.encode(encoding)))
