import zipfile

import pytest

from care_eval.errors import UserError
from care_eval.store.zips import unpack_zip


def unpack(tmp_path, *members):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for member, content in members:
            archive.writestr(member, content)
    (tmp_path / "inside").mkdir()
    return unpack_zip(tmp_path / "a.zip", tmp_path / "inside")


@pytest.mark.parametrize("name", ["../outside", "/outside", "a/../../outside", "..\\outside"])
def test_nothing_is_written_if_a_member_would_leave_the_folder(tmp_path, name):
    with pytest.raises(UserError, match="lies outside"):
        unpack(tmp_path, ("first", "x"), (zipfile.ZipInfo(name), "x"))
    assert {path.name for path in tmp_path.rglob("*")} == {"a.zip", "inside"}


def test_a_link_becomes_a_file_that_holds_its_target(tmp_path):
    (tmp_path / "private").write_text("not for the archive")
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    assert unpack(tmp_path, (link, "../private")) == ["link"]
    assert (tmp_path / "inside/link").read_text() == "../private"


def test_a_method_without_a_bound_on_memory_is_refused(tmp_path):
    member = zipfile.ZipInfo("a")
    member.compress_type = zipfile.ZIP_BZIP2
    with pytest.raises(UserError, match="Zip it with deflate"):
        unpack(tmp_path, (member, "x"))
