from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate.policy.globs import compile_globs, compile_regexes, escape_glob, literal_start


@pytest.mark.parametrize(
    ("glob", "matching", "others"),
    [
        ("*", ["a", ".env", "a\nb"], ["a/b"]),
        ("**", ["a", "a/.b/c"], []),
        ("x/**", ["x", "x/a", "x/.a/b"], ["xy", "a/x"]),
        ("**/.env*", [".env", "/srv/.env.local", "a\n/.env"], ["a.env", ".env/a"]),
        ("a/**/b", ["a/b", "a/x/y/b"], ["a/xb", "ab"]),
        ("*.{pem,key}", ["a.pem", ".key"], ["a.pub", "a.pem\n"]),
        ("{a,b{c,d}}", ["a", "bd"], ["b"]),
        ("?.[a-c][!0-9]", ["é.ax"], ["/.ax", "a.a1", "a.a/", "a.dx"]),
        ("a.b+(c)|\\*", ["a.b+(c)|*"], ["axb+(c)|*", "a.b+(c)|x"]),
    ],
)
def test_globs(glob, matching, others):
    assert list(filter(compile_globs([glob]), matching + others)) == matching


@pytest.mark.parametrize("glob", ["[z-a]", "*.{pem,key", "[abc", "*.{pem, key}", "{a,b}" * 11])
def test_a_mistyped_glob_is_refused(glob):
    with pytest.raises(ValueError, match=r"brace|class|closed"):
        compile_globs([glob])


def test_one_pattern_cannot_close_the_bracket_of_another():
    with pytest.raises(ValueError, match=r"\)"):
        compile_regexes(["a)|(b", "c"], whole=True)


def by_component(glob, path):
    if not glob:
        return not path
    if glob[0] == "**":
        return any(by_component(glob[1:], path[skip:]) for skip in range(len(path) + 1))
    return bool(path) and fnmatchcase(path[0], glob[0]) and by_component(glob[1:], path[1:])


_glob_parts = st.lists(st.sampled_from(["a", "*", "**", "a*", "*.b", "?", ".*", "[ab]"]), min_size=1, max_size=4)
_path_parts = st.lists(st.sampled_from(["a", "b", "a.b", ".b"]), min_size=1, max_size=4)


@settings(max_examples=1000)
@given(_glob_parts, _path_parts)
def test_a_glob_matches_component_by_component(glob, path):
    matches = compile_globs(["/".join(glob)])("/".join(path))
    assert matches == by_component(glob, path)
    assert not matches or "/".join(path).startswith(literal_start("/".join(glob)))


@given(st.text("a/*?[]{},\\é"))
def test_escaped_text_matches_itself(text):
    assert compile_globs([escape_glob(text)])(text)
