import errno

import pytest

import mspy
from mspy.support.files import read_text, replace_file, replace_folder

FULL_DISK = OSError(errno.ENOSPC, "No space left on device")


def ours(folder):
    return (folder / "marker").exists()


@pytest.mark.parametrize(
    ("failure", "seen"), [(FULL_DISK, mspy.Error), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_a_failed_write_leaves_the_earlier_output_and_nothing_else(tmp_path, failure, seen):
    (tmp_path / "folder").mkdir()
    for path in tmp_path / "file", tmp_path / "folder" / "marker":
        path.write_text("old")
    with pytest.raises(seen), replace_file(tmp_path / "file") as file:
        file.write(b"new")
        raise failure
    with pytest.raises(seen), replace_folder(tmp_path / "folder", ours) as folder:
        (folder / "marker").write_text("new")
        raise failure
    files = {path.name: path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {"file": "old", "marker": "old"} and len(list(tmp_path.iterdir())) == 2


def test_only_our_own_folder_is_replaced(tmp_path):
    for text in "first", "second":
        with replace_folder(tmp_path / "out", ours) as folder:
            (folder / "marker").write_text(text)
    assert [path.read_text() for path in tmp_path.glob("*/*")] == ["second"]
    with pytest.raises(mspy.Error, match="did not write"), replace_folder(tmp_path, ours):
        pass


def test_writing_through_a_symlink_keeps_the_link(tmp_path):
    (tmp_path / "link").symlink_to("target")
    with replace_file(tmp_path / "link") as file:
        file.write(b"data")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_bytes() == b"data"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_text_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "list").write_bytes("naïve\r\nnext\r".encode(encoding))
    assert read_text(tmp_path / "list") == "naïve\nnext\n"
