"""Finds misspelt input paths and lists, which Rego takes for undefined."""

from collections.abc import Collection, Iterator

from callgate.editable.problems import Problem, suggest
from callgate.policy.input_schema import INPUT_SCHEMA, UnknownPathError, schema_at
from callgate.policy.rego.tree import Node, Rule, reference


def check_paths(rule: Rule, lists: Collection[str]) -> Iterator[Problem]:
    nodes = list(rule.walk())
    aliases = dict(alias for node in nodes for alias in _aliases(node))
    for node in nodes:
        if node.kind == "call" and node.children[0].value == "object.get" and len(node.children) > 2:
            _, document, key, *_ = node.children
            node = reference(document, key.children if key.kind == "array" else [key])
        unused = dict(aliases) if node.kind == "ref" and node.children[0].kind == "var" else {}
        while node.parts[0].kind == "var" and node.parts[0].value in unused:
            node = reference(unused.pop(node.parts[0].value), node.parts[1:])
        if node.kind == "ref" and node.children[0].kind == "root":
            root, *steps = node.children
            yield from _check_list(steps[0], lists) if root.value == "lists" else _check_input(steps)


def _aliases(node: Node) -> Iterator[tuple[str, Node]]:
    """`who := input.principal`, and `some url in input.facts.urls`."""
    if (node.kind, node.value) == ("infix", ":=") and node.children[0].kind == "var":
        yield node.children[0].value, node.children[1]
    elif node.kind in ("some_in", "every") and node.children[1].kind == "var":
        yield node.children[1].value, reference(node.children[2], [Node("var", node.at, "_")])


def _check_list(name: Node, lists: Collection[str]) -> Iterator[Problem]:
    if name.kind == "string" and name.value not in lists:
        advice = suggest(name.value, lists) or "Define it under `lists:` in a YAML policy file."
        yield Problem(name.at, f"There is no list `{name.value}`.", advice)


def _check_input(steps: list[Node]) -> Iterator[Problem]:
    schema, path = INPUT_SCHEMA, "input"
    for step in steps:
        if step.kind != "string":
            schema, path = schema.get("items") or schema.get("additionalProperties") or {}, f"{path}[_]"
        elif schema.get("type") == "array":
            yield Problem(step.at, f"`{path}` is a list.", f"Write `some item in {path}`, then `item.{step.value}`.")
            return
        else:
            try:
                schema, path = schema_at([step.value], schema), f"{path}.{step.value}"
            except UnknownPathError as error:
                yield Problem(step.at, f"`{path}` has no field `{step.value}`.", error.suggestion)
                return
