import json

import pyarrow as pa
import pytest

from care_eval.errors import UserError
from care_eval.store.files import DamagedFile, read_json, read_table, write_table
from care_eval.store.manifests import read_manifest, write_manifest
from care_eval.store.ownership import atomic
from care_eval.study.layout import StorePaths


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), atomic(path, lambda old: True) as temporary:
        temporary.write_text("half")
        raise OSError("full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_table_carries_its_provenance(tmp_path):
    write_table(tmp_path / "a.parquet", pa.table({"x": [1]}), {"settings": {"steps": 8}})
    _, provenance = read_table(tmp_path / "a.parquet")
    assert (provenance["format_version"], provenance["settings"]) == (1, {"steps": 8})
    assert provenance["libraries"]["mauve-text"] == "0.4.0"


def test_a_change_to_any_byte_and_a_cut_at_any_place_are_noticed(tmp_path):
    path = tmp_path / "a.parquet"
    write_table(path, pa.table({"x": [1, 2, 3], "text": ["sha256:" + "0" * 64, "b", "c"]}), {})
    whole = path.read_bytes()
    assert read_table(path)[0]["x"].to_pylist() == [1, 2, 3]
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(DamagedFile, match=r"a\.parquet"):
                read_table(path)


def test_a_later_format_is_refused_and_not_taken_for_damage(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="later care-eval") as error:
        read_json(tmp_path / "a.json")
    assert not isinstance(error.value, DamagedFile)


def test_a_manifest_whose_file_changed_is_withdrawn(tmp_path):
    store, file, manifest = StorePaths(tmp_path), tmp_path / "cell", tmp_path / "manifest.json"
    file.write_text("one")
    write_manifest(manifest, store, [file], {})
    assert read_manifest(manifest, store)[0] == [file]
    file.write_text("two")
    with pytest.raises(DamagedFile, match="cell"):
        read_manifest(manifest, store)
    assert not manifest.exists()
