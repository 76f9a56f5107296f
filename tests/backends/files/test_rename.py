import pytest

from callgate_backends.files import rename


@pytest.fixture(autouse=True, params=["one system call", "as on NFS"])
def _either_way(request, monkeypatch):
    if request.param == "as on NFS":
        monkeypatch.setattr(rename, "_exclusive_rename", None)


def test_files_and_folders_move(site):
    site.put("a/b.txt", b"x")
    site.call("move_file", source="a/b.txt", destination="a/c.txt")
    site.call("move_file", source="a", destination="new/a.json")
    assert site.listed(recursive=True) == ["new", "new/a.json", "new/a.json/c.txt"]
    assert site.read("new/a.json/c.txt") == "x"


@pytest.mark.parametrize("source", ["file", "folder"])
@pytest.mark.parametrize("destination", ["file", "folder", "other", "empty"])
def test_nothing_is_overwritten(site, source, destination):
    for path in "file", "other", "folder/file":
        site.put(path, path.encode())
    (site.root / "empty").mkdir()
    assert site.refusal("move_file", source=source, destination=destination).startswith("ALREADY_EXISTS")


def test_a_name_taken_at_the_last_moment_is_kept(site, just_before):
    site.put("a", b"ours")
    site.stored_bytes()
    just_before("fsencode" if rename._exclusive_rename else "link", lambda: site.put("b", b"theirs"))
    assert site.attempt("move_file", source="a", destination="b").code == "ALREADY_EXISTS"
    assert (site.read("a"), site.read("b")) == ("ours", "theirs")
