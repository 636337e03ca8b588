import errno

import pytest

import mspy
from mspy.ascend.target import read_keep_dtype
from mspy.support.files import read_json, read_text, replace_file, replace_folder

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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_text_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "list").write_bytes("naïve\r\nnext\r".encode(encoding))
    assert read_text(tmp_path / "list") == "naïve\nnext\n"


@pytest.mark.parametrize("text", ["node\n", "naïve\n", "平方\n"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_refused(tmp_path, text, encoding):
    (tmp_path / "list").write_bytes(text.encode(encoding))
    with pytest.raises(mspy.Error, match=r"(?s)is not UTF-8 text: .*UTF-16"):
        read_text(tmp_path / "list")


@pytest.mark.parametrize("read", [read_text, read_json])
def test_a_legacy_encoding_is_refused(tmp_path, read):
    (tmp_path / "list").write_bytes('"平方"'.encode("gbk"))
    with pytest.raises(mspy.Error, match="not UTF-8 text"):
        read(tmp_path / "list")


def test_a_keep_dtype_name_keeps_its_wide_spaces(tmp_path):
    names = ["平方\u3000一", "\u3000root\xa0", "a\u2028b c"]
    (tmp_path / "keep.cfg").write_bytes("".join(f" {name}\t\r\n\n" for name in names).encode())
    assert read_keep_dtype(tmp_path / "keep.cfg") == names


def test_a_failed_folder_leaves_no_parent_that_was_made_for_it(tmp_path):
    with pytest.raises(mspy.Error), replace_folder(tmp_path / "a/b/out", ours):
        raise FULL_DISK
    assert not list(tmp_path.iterdir())


def test_a_folder_is_replaced_where_the_system_cannot_exchange_two(tmp_path, monkeypatch):
    monkeypatch.setattr("mspy.support.files._exchanged", lambda *_: False)
    test_only_our_own_folder_is_replaced(tmp_path)


def test_companions_stay_only_with_the_file(tmp_path):
    def write(judge):
        with replace_file(tmp_path / "model", judge, [tmp_path / "weights"]) as file:
            (tmp_path / "weights").touch()
            file.write(b"data")

    def refuse(written):
        raise ValueError(bytes(written))

    with pytest.raises(ValueError, match="data"):
        write(refuse)
    assert not list(tmp_path.iterdir())
    write(None)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "weights"]
