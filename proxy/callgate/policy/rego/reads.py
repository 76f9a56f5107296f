"""Cuts a document down to what the rules can read. Handing over the input costs more than most rules do."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from callgate.policy.decision import PolicyInput
from callgate.policy.rego.program import Program
from callgate.policy.rego.tree import Path, Rule

# The keys to keep, each with what to keep of its value. None keeps it all.
Outline = dict[str, "Outline"] | None


class InputCutter:
    """`paths` are those of the input that each package may read, with all that is below them.

    `deciding` names the rules on which some decision rests.
    """

    def __init__(self, program: Program) -> None:
        needs: dict[Path, set[Path]] = defaultdict(set)
        reads: dict[Path, set[Path]] = defaultdict(set)
        for rule in program.rules:
            for start, path in rule.references():
                if start.kind == "rule":
                    needs[rule.name].add(start.value)
                elif start.value == "input":
                    reads[rule.name].add(path)
        paths: dict[str, set[Path]] = {}
        self.paths, self.deciding = paths, set[Path]()
        for package, names in program.sets.items():
            reached, newest = set(names), set(names)
            while newest := {needed for name in newest for needed in needs[name]} - reached:
                reached |= newest
            self.deciding |= reached
            paths[package] = {path for name in reached for path in reads[name]}
        self._outline = lru_cache(maxsize=4096)(lambda *names: _outline(path for name in names for path in paths[name]))

    def cut(self, policy_input: PolicyInput, packages: Sequence[str]) -> Any:
        return _cut(policy_input, self._outline(*packages))


def lists_read(rules: Iterable[Rule], lists: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    names = {path[:1] for rule in rules for start, path in rule.references() if start.value == "lists"}
    return {name: members for name, members in lists.items() if names & {(), (name,)}}


def _outline(paths: Iterable[Path]) -> Outline:
    below: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        if not path:
            return None
        below[path[0]].append(path[1:])
    return {key: _outline(rest) for key, rest in below.items()}


def _cut(value: Any, kept: Outline) -> Any:
    if kept is None or not isinstance(value, dict):
        return value
    return {key: value[key] if part is None else _cut(value[key], part) for key, part in kept.items() if key in value}
