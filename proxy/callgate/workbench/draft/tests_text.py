"""Writes a draft's tests: each tool once, and both sides of each guard."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from callgate.policy.decision import DEFAULT_RULE
from callgate.workbench.case_text import file_text
from callgate.workbench.draft.guesses import Draft, Tool
from callgate.workbench.tools.kinds import Guess

_ORDINARY = {"path": "/srv/project/notes.txt", "url": "https://example.com/", "sql": "SELECT 1"}
# What each shows, the value, the effect, and the rule. All but the first are only for tools that read.
_GUARDED = {
    "path": [("a secret file", "/srv/project/.env", "deny", "no-secrets")],
    "sql": [("SQL that deletes", "DELETE FROM notes", "deny", "read-only-sql")],
    "url": [
        ("plain http", "http://example.com/", "approve", "public-https"),
        ("an address", "https://192.0.2.1/", "approve", "public-https"),
        ("an internal name", "https://wiki.internal/", "approve", "public-https"),
    ],
}


def tests_text(draft: Draft) -> str:
    later = (f"added_later{number or ''}" for number in count())
    name = next(name for name in later if name not in {*draft.names(), *draft.left_out})
    call = {"name": "a tool that the server adds later is denied", "call": name, "upstream": draft.upstream}
    tests = [test for tool in draft.tools for test in _tests(draft, tool)]
    heading = f"# Drafted with the policy for `{draft.upstream}`. They show what it does, not that it is right.\n"
    return heading + file_text([*tests, {**call, "expect": "deny", "rule": DEFAULT_RULE}])


def _tests(draft: Draft, tool: Tool) -> Iterator[dict[str, Any]]:
    def test(name: str, effect: str, rule: str, odd: dict[Guess, str]) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for guess in tool.arguments:
            _put(arguments, guess, odd.get(guess, _ORDINARY[guess.kind]))
        call = {"call": tool.name, "upstream": draft.upstream} | ({"arguments": arguments} if arguments else {})
        return {"name": name, **call, "expect": effect, "rule": f"{draft.stem}.{rule}"}

    if tool.reads:
        yield test(f"{tool.name} is allowed", "allow", "read", {})
    else:
        yield test(f"{tool.name} waits for a person", "approve", "approve-writes", {})
    for guess in tool.arguments:
        for what, value, effect, rule in _GUARDED[guess.kind] if tool.reads or guess.kind == "path" else ():
            ending = "is denied" if effect == "deny" else "waits for a person"
            yield test(f"{tool.name} with {what} as {guess.name} {ending}", effect, rule, {guess: value})


def _put(arguments: dict[str, Any], guess: Guess, value: str) -> None:
    for index, step in enumerate(guess.steps[:-1]):
        arguments = arguments.setdefault(step, [{}])[0] if index in guess.crossings else arguments.setdefault(step, {})
    arguments[guess.steps[-1]] = [value] if guess.in_list else value
