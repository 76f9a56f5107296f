"""The built-in syntax checks. Each raises ValueError with the place and the cause, and none runs what it reads.

This file is also a program, `syntax.py LANGUAGE LIBRARY_FOLDER < FILE`, so it imports nothing of its package,
and each check imports its own parser.
"""

import sys
from typing import Any

MAX_DEPTH = 200  # of YAML values and TOML keys, where a parser's cost grows with the square of the depth
MAX_MEMORY_BYTES = 2 * 2**30

_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_UNCLOSED_COMMENT = r"/\*(?!.*?\*/).*"
_TOML_KEY_AND_DOT = rf"""[ \t]*+(?:[\w-]++|{_JSON_STRING}|'[^']*+')[ \t]*+\."""


def problem(language: str, content: bytes) -> str | None:
    try:
        _CHECKS[language](content)
    except UnicodeDecodeError as error:
        return f"{_place_after(error.object[: error.start].decode(errors='replace'))}: this is not UTF-8 text"
    except ValueError as error:
        return str(error)
    except (RecursionError, MemoryError):
        return "it nests too deeply, or is too large, to be checked"
    return None


def _json(content: bytes, comments: bool = False) -> None:
    import json
    import re

    def blank(pattern: str, text: str) -> str:
        # Blanks, not removal, so that lines and columns stay true.
        kept = f"{_JSON_STRING}|{_UNCLOSED_COMMENT}"
        return re.sub(f"(?s)({kept})|{pattern}", lambda found: found[1] or re.sub(".", " ", found[0]), text)

    def refuse_constant(name: str) -> None:
        found = next(found for found in re.finditer(f"{_JSON_STRING}|{name}", text) if found[0] == name)
        raise json.JSONDecodeError(f"JSON has no {name}", text, found.start())

    text = content.decode("utf-8-sig")
    if comments:
        text = blank(r",(?=\s*+[}\]])", blank(r"//[^\n]*|/\*.*?\*/", text))
    try:
        json.loads(text, parse_int=len, parse_constant=refuse_constant)  # int() would refuse a very long number
    except json.JSONDecodeError as error:
        is_comment = not comments and text.startswith(("//", "/*"), error.pos)
        cause = "this file cannot hold comments" if is_comment else error.msg.removesuffix(" at")
        raise ValueError(f"line {error.lineno}, column {error.colno}: {cause}") from None


def _yaml(content: bytes) -> None:
    import yaml

    def fault(mark: Any, cause: str) -> ValueError:
        return ValueError(f"line {mark.line + 1}, column {mark.column + 1}: {cause}")

    text = content.decode("utf-8-sig")
    depth, anchors = 0, set[str | None]()
    try:
        for event in yaml.parse(text, Loader=yaml.CSafeLoader):  # events only: no tag is built, no alias expanded
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise fault(event.start_mark, f"it nests more than {MAX_DEPTH} deep")
            if isinstance(event, yaml.DocumentStartEvent):
                anchors.clear()
            elif isinstance(event, yaml.AliasEvent) and event.anchor not in anchors:
                raise fault(event.start_mark, "this alias has no anchor before it")
            elif isinstance(event, yaml.NodeEvent):
                anchors.add(event.anchor)
    except yaml.MarkedYAMLError as error:
        raise fault(error.problem_mark, f"{error.problem} {error.context or ''}") from None
    except yaml.reader.ReaderError as error:
        before = text.encode()[: error.position].decode(errors="replace")
        raise ValueError(f"{_place_after(before)}: {error.reason}") from None


def _toml(content: bytes) -> None:
    import re
    import tomllib

    text = content.decode("utf-8-sig")
    if found := re.search(rf"(?m)(?:^|[\[{{,])(?:{_TOML_KEY_AND_DOT}){{{MAX_DEPTH}}}", text):
        raise ValueError(f"{_place_after(text[: found.start()])}: this key nests more than {MAX_DEPTH} deep")
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).removesuffix(")").rpartition(" (at ")
        raise ValueError(f"{place if place.startswith('line') else _place_after(text)}: {cause}") from None


def _python(content: bytes) -> None:
    if b"\0" in content:  # compile() gives no place for this
        raise ValueError(f"{_place_after(content[: content.index(0)].decode(errors='replace'))}: it holds a NUL")
    try:
        compile(content, "", "exec", dont_inherit=True)
    except SyntaxError as error:
        version = f"Python {sys.version_info.major}.{sys.version_info.minor}"
        place = f"line {error.lineno or 1}, column {max(error.offset or 1, 1)}"
        raise ValueError(f"{place}: {error.msg} (as {version} reads it)") from None


def _place_after(text: str) -> str:
    lines = text.split("\n")
    return f"line {len(lines)}, column {len(lines[-1]) + 1}"


_CHECKS = {
    "JSON": _json,
    "JSON with comments": lambda content: _json(content, comments=True),
    "YAML": _yaml,
    "TOML": _toml,
    "Python": _python,
}

if __name__ == "__main__":
    import resource

    sys.path.append(sys.argv[2])
    if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_AS)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    sys.exit(problem(sys.argv[1], sys.stdin.buffer.read()))
