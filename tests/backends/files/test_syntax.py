import pytest

ALIAS_BOMB = "a0: &a0 x\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 40))
COMMENTED = '{\n  // 설정\n  "a": "http://x/*", /* b\n */ "c": [1, ",]",],\n}\n'
SAVED = {
    "plain": lambda text: text,
    "bom-crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.json", '{\n\t"이름": "NaN 😀",\n"n": ' + "9" * 5000 + "}\n"),
        ("tsconfig.app.json", COMMENTED),
        (".vscode/settings.json", COMMENTED),
        ("a.jsonc", COMMENTED),
        ("a.yaml", "이름: !Ref 😀\n---\na: &a {b: 1}\nc: {<<: *a}\nd: !!python/object/apply:print [1]\n"),
        ("a.yml", ""),
        ("bomb.yml", ALIAS_BOMB),
        ("large.yml", "- 한글\n" * 10_000),
        ("a.toml", '[a]\n"이름" = """\n한글"""\n'),
        ("a.py", 'import missing\n이름 = "\\d"\nraise SystemExit(1)\n'),
        ("a.txt", "{"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_everyday_files_pass_and_are_kept_exactly(site, path, text, saved):
    site.call("write_file", path=path, content=SAVED[saved](text))
    assert site.read(path) == SAVED[saved](text)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("a.JSON", '{\n"이름" 1}', "JSON: line 2, column 6"),
        ("a.json", '["NaN",\n NaN]', "line 2, column 2: JSON has no NaN"),
        ("a.json", "[\n-Infinity]", "line 2, column 1: JSON has no -Infinity"),
        ("a.json", "", "line 1, column 1"),
        ("package.json", COMMENTED, "line 2, column 3: this file cannot hold comments"),
        ("tsconfig.json", "/* a\n */ [1 2]", "line 2, column 8"),
        ("a.jsonc", "{}\n" + "/* " * 100_000, "line 2, column 1"),
        ("a.yaml", "a: 1\n---\nb: c: d\n", "YAML: line 3, column 5"),
        ("a.yaml", "a: &x 1\n---\nb: *x\n", "line 3, column 4: this alias"),
        ("a.yaml", "a: 1\n한: \x01\n", "line 2, column 4"),
        ("a.toml", "a = 1\nb = = 2\n", "TOML: line 2, column 5"),
        ("a.toml", "a = 1\nb = [", "line 2, column 6"),
        ("a.toml", "a = 1\n" + "b . 'c'.\"d\"." * 50_000 + "e = 1", "line 2, column 1: this key nests"),
        ("a.py", "a = 1\nb = = 2\n", "Python: line 2, column 5"),
        ("a.py", "a = 1\nreturn\n", "line 2, column 1"),
        ("a.py", "a = 1\n\0", "line 2, column 1"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_an_error_gives_line_and_column(site, path, text, expected, saved):
    refusal = site.refusal("write_file", path=f"new/{path}", content=SAVED[saved](text))
    assert refusal.startswith("LINT_FAILED")
    assert expected in refusal


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.json", "[" * 200_000),
        ("a.json", "[" * 2_000_000),
        ("a.yaml", "[" * 30_000),
        ("a.yaml", "- " * 1_000_000),
        ("a.toml", "a = " + "[" * 1_000_000),
        ("a.py", "(" * 1_000_000),
        ("a.py", "-" * 1_000_000 + "1"),
        ("a.py", "a+" * 100_000 + "a"),
    ],
    ids=lambda value: value[:8],
)
def test_deep_nesting_is_refused(site, path, text):
    assert "nest" in site.refusal("write_file", path=path, content=text)
