import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callgate_backends import ToolError

NAMES = ["a", "b", ".", "..", "", "~", "\\", "\0", ".git", ".GIT", "out", "secret.txt", "site-other", "한", " ", "%2e"]
PATHS = st.lists(st.sampled_from(NAMES) | st.text(max_size=3), max_size=5).map("/".join)


def every_call(path):
    yield from ((tool, {"path": path}) for tool in ("list_files", "read_file", "read_asset", "delete_file"))
    yield "move_file", {"source": path, "destination": "moved"}
    yield "move_file", {"source": "kept.txt", "destination": path}
    yield "upload_files", {"files": [{"path": path, "content": "AAAA"}]}
    yield from ((tool, {"path": path, "content": "AAAA"}) for tool in ("write_file", "write_asset"))
    yield "make_directory", {"path": path}


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/site-other/secret.txt", "absolute"),
        ("../site-other/secret.txt", "`..`"),
        ("a/../b", "`..`"),
        ("a\0b", "NUL"),
        ("a\nb", "U+000A"),
        ("a\udcffb", "U+DCFF"),
        ("a\\b", "backslash"),
        ("~/a", "`~`"),
        ("가" * 86, "over 255 bytes"),
        ("a/" * 65, "more than 64 deep"),
        (("가" * 80 + "/") * 20, "over 4,096 bytes"),
        ("./" * 3000, "over 4,096 bytes"),
        *((path, "PATH_CLOSED") for path in (".git", ".git/config", "a/.GiT/hooks/x", ".git. ", "GIT~1/config")),
        *((path, "PATH_CLOSED") for path in (".g\u200cit/x", "\ufeff.git", ".g\u0131t", ".git::$INDEX_ALLOCATION/x")),
        (f".callgate-{'0' * 32}.tmp", "PATH_CLOSED"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_every_tool_refuses_with_the_cause(site, path, cause):
    site.put("kept.txt")
    site.put(".git/config")
    for tool, arguments in every_call(path):
        assert cause in site.refusal(tool, **arguments)
        assert not any(site.run(site.backend.facts(tool, arguments)).values())


@pytest.mark.parametrize(
    "path", [".gitignore", ".github/a", "a.git", "a..b", "...", "a/~b", "./~a", "-r", "a b", "가" * 85, "a/" * 63 + "b"]
)
def test_unusual_names_work(site, path):
    site.call("write_file", path=path, content="x")
    assert site.listed(recursive=True)[-1] == path
    assert site.read(path) == "x"


def test_dots_and_doubled_slashes_mean_nothing(site):
    site.put("a/b", b"x")
    assert site.read("./a//./b") == "x"
    assert site.listed(path="a/") == ["a/b"]
    assert "root itself" in site.refusal("delete_file", path="./")


@given(PATHS)
def test_no_path_reaches_outside_or_into_git(new_site, path):
    site = new_site()
    site.put("kept.txt")
    site.put(".git/secret.txt", b"secret")
    (site.root / "out").symlink_to(site.outside)
    for tool, arguments in every_call(path):
        assert "'secret'" not in str(site.attempt(tool, **arguments))
    assert site.outside_is_untouched()
    assert sorted(site.root.parent.iterdir()) == [site.root, site.outside]
    assert [(file.name, file.read_text()) for file in (site.root / ".git").iterdir()] == [("secret.txt", "secret")]


@given(PATHS)
def test_a_write_lands_at_the_path_that_policy_judged_or_leaves_nothing(new_site, path):
    site = new_site()
    if isinstance(site.attempt("write_file", path=path, content="x"), ToolError):
        assert not list(site.root.iterdir())
    else:
        assert (site.root / unicodedata.normalize("NFC", path)).read_text() == "x"
        assert site.read(site.listed(recursive=True)[-1]) == "x"
