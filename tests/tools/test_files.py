import os

import pytest
from tools_support import call, one_step, output, reason

READ = {"use": "files.read", "folder": "box"}
WRITE = {"use": "files.write", "folder": "box"}


@pytest.fixture
def box(tmp_path):
    """A folder with links that lead out of it."""
    (box := tmp_path / "box").mkdir()
    (beside := tmp_path / "box-private").mkdir()
    (beside / "key.txt").write_text("private")
    (box / ".env").write_text("private")
    (box / "to-file").symlink_to(beside / "key.txt")
    (box / "to-folder").symlink_to(beside)
    (box / "to-nothing").symlink_to(beside / "new.txt")
    (box / "to-hidden").symlink_to(box / ".env")
    (box / "loop").symlink_to(box / "loop")
    return box


def test_what_is_written_is_read_back_and_listed(tmp_path):
    text = "第一行\r\nsecond\n"
    written = output(call(tmp_path, WRITE, path="报告/a.md", text=text))
    assert written == {"path": "报告/a.md", "bytes": len(text.encode())}
    assert output(call(tmp_path, READ, path="报告/a.md")) == {"source": "报告/a.md", "text": text}
    assert output(call(tmp_path, READ, path="."))["text"] == "报告/"
    assert [path.name for path in (tmp_path / "box/报告").iterdir()] == ["a.md"]


@pytest.mark.parametrize(
    "path",
    [
        *("../box-private/key.txt", "ABSOLUTE", "to-file", "to-folder/key.txt", "to-nothing"),
        *("new/../../box-private/key.txt", ".env", "to-hidden", "loop", "a\0b"),
        "loop/../to-file",
    ],
)
def test_no_path_leads_out_of_the_folder_or_to_a_hidden_file(tmp_path, box, path):
    path = path.replace("ABSOLUTE", str(tmp_path / "box-private/key.txt"))
    assert call(tmp_path, READ, path=path).reason_code == "bad-path"
    assert call(tmp_path, WRITE | {"overwrite": True}, path=path, text="x").reason_code == "bad-path"
    untouched = [*(tmp_path / "box-private").iterdir(), box / ".env"]
    assert [file.read_text() for file in untouched] == ["private", "private"]


def test_a_file_is_replaced_only_with_overwrite_and_keeps_its_mode(tmp_path, box):
    (file := box / "a.txt").write_text("old")
    file.chmod(0o600)
    assert "overwrite: true" in reason(call(tmp_path, WRITE, path="a.txt", text="new"))
    output(call(tmp_path, WRITE, path="a.txt", text="old"))  # as after a crash
    with file.open() as reader:
        output(call(tmp_path, WRITE | {"overwrite": True}, path="a.txt", text="new"))
        assert reader.read() == "old"
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o600)
    assert not list(box.glob("*.part"))


def test_what_cannot_be_read_as_text_is_refused(tmp_path, box):
    (box / "gbk.txt").write_bytes("中文".encode("gbk"))
    (box / "large.txt").write_text("x" * 2000)
    os.mkfifo(box / "pipe")
    tool = READ | {"max_bytes": 1000}
    assert "not text in UTF-8" in reason(call(tmp_path, tool, path="gbk.txt"))
    assert "over max_bytes" in reason(call(tmp_path, tool, path="large.txt"))
    assert "not a file" in reason(call(tmp_path, tool, path="pipe"))
    assert "not a file" in reason(call(tmp_path, tool, path="missing.txt"))


def test_a_write_waits_for_approval_by_default(tmp_path):
    agency = one_step(tmp_path, WRITE, ["path", "text"], approval=None)
    waiting = agency.run({"path": "a.txt", "text": "x"})
    assert not (tmp_path / "box").exists()
    output(agency.answer(waiting, "approve"))
    assert (tmp_path / "box/a.txt").read_text() == "x"


@pytest.mark.parametrize("folder", [".", "..", "roles"])
def test_an_agency_cannot_write_to_its_own_definition(tmp_path, folder):
    agency = one_step(tmp_path / "team", WRITE | {"folder": folder}, ["path", "text"])
    assert "the agency's own files" in agency.problems()[0].cause
