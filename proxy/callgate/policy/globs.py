"""Globs and regular expressions, both run by RE2, whose time is linear in the text whatever the pattern."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

import re2

TextTest = Callable[[str], bool]

_MAX_ALTERNATIVES = 1000
_MAX_PROGRAM_BYTES = 64 * 2**20
_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
_TOKEN = re.compile(r"(?:^|(?<=/))\*\*/|/\*\*$|\*\*|\[[!^]?[^\]]+\]|\\.|.", re.DOTALL)
_IN_PATHS = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_IN_SELECTORS = {**_IN_PATHS, "*": ".*", "?": "."}


def is_literal(glob: str) -> bool:
    return not any(character in glob for character in "*?[{\\")


def expand_braces(glob: str) -> list[str]:
    """`*.{pem,key}` is two globs. Raises ValueError if there would be too many."""
    pending, expanded = [glob], []
    while pending:
        current = pending.pop()
        if braces := _BRACES.search(current):
            pending += [current[: braces.start()] + choice + current[braces.end() :] for choice in braces[1].split(",")]
        else:
            expanded.append(current)
        if len(expanded) > _MAX_ALTERNATIVES:
            raise ValueError(f"its braces make over {_MAX_ALTERNATIVES} globs")
    return expanded


def compile_globs(globs: Iterable[str], *, selector: bool = False, ignore_case: bool = False) -> TextTest:
    """Whether any glob matches. In a selector, `*` crosses `/`. Raises ValueError."""
    wildcards = _IN_SELECTORS if selector else _IN_PATHS
    patterns = [
        "".join(wildcards.get(token) or _translate(token) for token in _TOKEN.findall(single))
        for glob in globs
        for single in expand_braces(glob)
    ]
    return compile_regexes(patterns, whole=True, ignore_case=ignore_case)


def _translate(token: str) -> str:
    if len(token) > 2:
        negated = token[1] in "!^"
        members = "".join(one if one == "-" else _escape(one) for one in token[1 + negated : -1])
        return f"[^/{members}]" if negated else f"[{members}]"
    return _escape(token[-1])


def _escape(character: str) -> str:
    return character if character.isalnum() else f"\\x{{{ord(character):x}}}"


def compile_regexes(patterns: Iterable[str], *, whole: bool, ignore_case: bool = False) -> TextTest:
    """Whether any pattern matches. `.` matches a newline, so a second line hides nothing. Raises ValueError."""
    return _compile(tuple(patterns), whole, ignore_case)


@lru_cache(maxsize=8192)
def _compile(patterns: tuple[str, ...], whole: bool, ignore_case: bool) -> TextTest:
    if not patterns:
        return lambda _: False
    options = re2.Options()
    options.log_errors, options.dot_nl, options.case_sensitive = False, True, not ignore_case
    options.never_capture, options.max_mem = True, _MAX_PROGRAM_BYTES
    try:
        # Each pattern is compiled alone first, so that one cannot close another's bracket.
        regex = re2.compile("|".join(f"(?:{re2.compile(one, options).pattern})" for one in patterns), options)
    except re2.error as error:
        raise ValueError(error.args[0].decode()) from None
    find = regex.fullmatch if whole else regex.search
    return lambda text: find(text.encode()) is not None
