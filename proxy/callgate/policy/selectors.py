"""Which calls a rule is about, and an index that finds those rules without a look at the others."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from callgate.policy.globs import TextTest, compile_globs, is_literal
from callgate.policy.urls import normalise_uri

ITEM_KINDS = {"tools/call": "tools", "resources/read": "resources", "prompts/get": "prompts"}
SELECTOR_KEYS = (*ITEM_KINDS.values(), "methods")

Entry = TypeVar("Entry")


class Selector:
    """With no globs at all, it selects every tool, resource and prompt. Raises ValueError."""

    def __init__(self, globs: Mapping[str, Sequence[str]], *, restricting: bool = False) -> None:
        self.globs = globs or {kind: ["*"] for kind in ITEM_KINDS.values()}
        self.names: list[tuple[str, str]] = []
        self.patterns: dict[str, TextTest] = {}
        for kind, of_kind in self.globs.items():
            spelt = [normalise_uri(glob) if kind == "resources" else glob for glob in of_kind]
            ignore_case = restricting and kind == "resources"
            self.names += [(kind, glob) for glob in spelt if is_literal(glob) and not ignore_case]
            if patterns := [glob for glob in spelt if not is_literal(glob) or ignore_case]:
                self.patterns[kind] = compile_globs(patterns, selector=True, ignore_case=ignore_case)


class SelectorIndex(Generic[Entry]):
    def __init__(self, entries: Iterable[tuple[Selector, Entry]]) -> None:
        self._entries: list[Entry] = []
        self._by_name: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._by_pattern: dict[str, list[tuple[TextTest, int]]] = defaultdict(list)
        for position, (selector, entry) in enumerate(entries):
            self._entries.append(entry)
            for key in selector.names:
                self._by_name[key].append(position)
            for kind, test in selector.patterns.items():
                self._by_pattern[kind].append((test, position))

    def select(self, method: str, name: str) -> list[Entry]:
        """In the order in which the entries were given."""
        positions: set[int] = set()
        for kind, text in [("methods", method), (ITEM_KINDS.get(method, ""), name)]:
            positions.update(self._by_name.get((kind, text), ()))
            positions.update(position for test, position in self._by_pattern.get(kind, ()) if test(text))
        return [self._entries[position] for position in sorted(positions)]
