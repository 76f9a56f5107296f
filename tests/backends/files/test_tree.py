import os
import shutil
import sys
import unicodedata
from contextlib import suppress

import psutil
import pytest

from callgate_backends import open_backend
from tests.support.sites import resources

NFC = "문서/한글.txt"
NFD = unicodedata.normalize("NFD", NFC)


@pytest.mark.parametrize("path", ["folder/secret.txt", "folder/new.txt", "file", "dangling", "inner"])
def test_no_link_is_followed(site, path):
    site.put("real.txt", b"x")
    targets = {"folder": site.outside, "file": site.outside / "secret.txt", "dangling": site.outside / "new.txt"}
    for name, target in {**targets, "inner": "real.txt"}.items():
        (site.root / name).symlink_to(target)
    for tool in "read_file", "read_asset", "list_files", "make_directory", "delete_file":
        assert site.refusal(tool, path=path).startswith("SYMBOLIC_LINK")
    assert site.refusal("write_file", path=path, content="x").startswith("SYMBOLIC_LINK")
    assert site.refusal("move_file", source=path, destination="b").startswith("SYMBOLIC_LINK")
    site.refusal("move_file", source="real.txt", destination=path)
    site.refusal("upload_files", files=[{"path": path, "content": ""}])
    assert site.run(site.backend.facts("read_file", {"path": path})) == {"file_bytes": 0}
    assert site.listed(recursive=True) == ["dangling", "file", "folder", "inner", "real.txt"]
    assert site.stored_bytes() == 1


@pytest.mark.parametrize(("swapped", "target"), [("a", ""), ("a/secret.txt", "secret.txt")])
def test_a_link_swapped_in_by_a_racing_thread_is_not_followed(site, racing, swapped, target):
    site.put("a/secret.txt", b"inside")
    path, aside = site.root / swapped, site.root / "aside"

    def swap():
        path.rename(aside)
        with suppress(OSError):  # the backend may take the free name first
            path.symlink_to(site.outside / target)
        while True:
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
                return aside.rename(path)

    with racing(swap):
        outcomes = []
        for turn in range(1500):
            outcomes.append(repr(site.attempt("read_file", path="a/secret.txt")))
            if turn % 10 == 0:
                site.attempt("write_file", path="a/secret.txt", content="inside")
    assert not [outcome for outcome in outcomes if "'secret'" in outcome]
    assert any("'inside'" in outcome for outcome in outcomes)
    assert site.outside_is_untouched()


@pytest.mark.parametrize("swapped", ["a", "a/secret.txt"])
@pytest.mark.parametrize("put_in_place", [os.symlink, lambda _, path: os.mkfifo(path)], ids=["link", "pipe"])
def test_a_swap_between_looking_and_opening_is_refused(site, monkeypatch, swapped, put_in_place):
    site.put("a/secret.txt")
    path, real_open = site.root / swapped, os.open

    def swap_then_open(name, *arguments, **options):
        if name == path.name:
            path.rename(site.root / "aside")
            put_in_place(site.outside / swapped[2:], path)
        return real_open(name, *arguments, **options)

    monkeypatch.setattr(os, "open", swap_then_open)
    assert site.attempt("read_file", path="a/secret.txt").code in ("SYMBOLIC_LINK", "SPECIAL_FILE", "FILE_SYSTEM_ERROR")


def test_the_root_may_be_a_link(site):
    site.put("a.txt", b"x")
    (link := site.root.parent / "current").symlink_to(site.root)
    site.backend = open_backend("files", resources(link))
    assert site.read("a.txt") == "x"


def test_a_lost_root_is_not_blamed_on_the_path(site):
    site.root.rmdir()
    assert "site's folder cannot be opened" in site.refusal("write_file", path="a.txt", content="")


def test_a_pipe_is_never_opened(site):
    os.mkfifo(site.root / "pipe")
    assert site.refusal("read_file", path="pipe").startswith("SPECIAL_FILE")
    assert site.refusal("write_file", path="pipe", content="").startswith("SPECIAL_FILE")
    assert site.refusal("move_file", source="pipe", destination="a.json").startswith("SPECIAL_FILE")


def test_a_hard_link_is_neither_read_nor_written_through(site):
    (site.root / "a.txt").hardlink_to(site.outside / "secret.txt")
    assert site.refusal("read_file", path="a.txt").startswith("HARD_LINK")
    assert site.refusal("move_file", source="a.txt", destination="a.json").startswith("HARD_LINK")
    site.call("write_file", path="a.txt", content="new")
    assert site.read("a.txt") == "new"
    assert site.outside_is_untouched()


def test_a_read_has_a_ceiling(site):
    site.put("big.png")
    os.truncate(site.root / "big.png", 64 * 2**20 + 1)
    assert site.attempt("read_asset", path="big.png").code == "FILE_TOO_LARGE"


@pytest.mark.parametrize("saved", [NFC, NFD], ids=["saved-nfc", "saved-nfd"])
@pytest.mark.parametrize("typed", [NFC, NFD], ids=["typed-nfc", "typed-nfd"])
def test_both_forms_of_a_korean_name_are_one_file(site, saved, typed):
    site.put(saved, b"old")
    site.put("other")
    assert site.read(typed) == site.read(site.listed(recursive=True)[-1]) == "old"
    assert site.refusal("upload_files", files=[{"path": typed, "content": ""}]).startswith("ALREADY_EXISTS")
    assert site.refusal("move_file", source="other", destination=typed).startswith("ALREADY_EXISTS")
    site.call("write_file", path=typed, content="new")
    assert (site.root / saved).read_text() == "new"
    assert len(site.listed(recursive=True)) == 3


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS holds only UTF-8 names")
def test_a_name_that_is_not_utf8_is_listed_as_unreachable(site):
    site.put(os.fsdecode(b"a\xff"))
    site.put("b")
    page = site.call("list_files", limit=1)["structuredContent"]
    assert page["entries"][0]["path"] == "a\ufffd"
    assert "UTF-8" in page["entries"][0]["unreachable"]
    assert site.listed(cursor=page["next_cursor"]) == ["b"]


def test_no_descriptor_is_left_open(site):
    site.put("a/b/c/d.txt", b"\xff")
    site.put("a/b/.git/config")
    site.stored_bytes()
    before = psutil.Process().num_fds()
    site.listed(recursive=True, limit=2)
    site.refusal("read_file", path="a/b/c/d.txt")
    site.refusal("read_file", path="a/b/c/d.txt/e")
    site.refusal("move_file", source="a", destination="z")
    site.refusal("write_file", path="a/b.py", content="(")
    assert psutil.Process().num_fds() <= before
