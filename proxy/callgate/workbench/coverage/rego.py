"""Coverage of Rego, by the author's lines: probes go into the tree before it is rewritten for the engine."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from callgate.editable.problems import Location
from callgate.policy.compiled import Policy
from callgate.policy.rego.checks import is_test
from callgate.policy.rego.embedded import EmbeddedPolicy
from callgate.policy.rego.testing import run_tests
from callgate.policy.rego.tree import Node, Path, Rule, leading_names
from callgate.workbench.coverage.points import Point
from callgate.workbench.outcomes import Outcome
from callgate.workbench.rego_bench import PROBE, LocalModule, RegoBench, tests_behind
from callgate.workbench.suite import Suite

_WORDS = {
    "statement": ("never ran", "Add a test that gets here: the lines before it must hold."),
    "head": ("never held", "Add a test in which every line of its body holds."),
    "default": ("was never used", "Add a test that reads it when no other definition holds."),
}


class RegoTally:
    def __init__(self, policy: Policy, policy_files: Mapping[str, bytes], suite: Suite) -> None:
        self._policy, self._bench = policy, RegoBench(policy_files, suite)
        self._packages = {module.at.file: ".".join(module.package) for module in self._bench.under_test}
        self._probes: dict[tuple[Location, str], int] = {}
        self._reached: set[int] = set()
        self._tests: list[Outcome] = []
        self._make = partial(LocalModule, probe=self._reach)
        program = self._bench.program(policy.lists)
        self._probed = EmbeddedPolicy(
            replace(program, rules=self._with_probes(program.rules)), policy.lists, self._make
        )
        self._reached.clear()  # of what the trial run reached

    def _reach(self, number: int) -> bool:
        self._reached.add(number)
        return True

    def add(self, outcome: Outcome) -> None:
        if outcome.kind == "rego":
            self._tests.append(outcome)
        for given, _ in outcome.judged if len(self._reached) < len(self._probes) else ():
            plan = self._policy.plan_for(given)
            self._probed.evaluate((*plan.packages, *plan.shadow_packages), given)

    def points(self) -> Iterator[Point]:
        if self._tests:
            program = self._bench.program(self._policy.lists, with_tests=True)
            run_tests(
                tests_behind(self._tests, program), self._with_probes(program.rules), self._policy.lists, self._make
            )
        lines: dict[Location, list[str]] = defaultdict(list)
        for (at, kind), number in self._probes.items():
            lines[Location(at.file, at.line)] += [] if number in self._reached else [kind]
        for at, unreached in lines.items():
            gap, advice = _WORDS["head" if "head" in unreached or not unreached else unreached[0]]
            yield Point(
                at, "line", self._packages[at.file], not unreached, f"{self._bench.quoted_line(at)} {gap}.", advice
            )

    def _with_probes(self, rules: Sequence[Rule]) -> list[Rule]:
        """A default can hold no probe. It becomes the `else` of a rule that reads the other definitions."""
        probed = []
        defaults = {_head(rule): rule for rule in rules if rule.default and rule.at.file in self._packages}
        defined = {_head(rule) for rule in rules if not rule.default}
        for rule in rules:
            head = _head(rule)
            others = (*rule.name, *head[1], "without default")
            if rule is defaults.get(head):
                probed.append(self._in_place_of_default(rule, others if head in defined else None))
                continue
            if rule.at.file in self._packages and not is_test(rule):
                rule = self._rule(rule)
            probed.append(replace(rule, name=others, keys=rule.keys[len(head[1]) :]) if head in defaults else rule)
        return probed

    def _in_place_of_default(self, rule: Rule, others: Path | None) -> Rule:
        at = rule.at
        arguments = tuple(Node("var", at, f"given__{number}") for number in range(len(rule.arguments)))
        value = Node("rule", at, others)
        value = Node("call", at, False, (value, *arguments)) if arguments else value
        otherwise = (rule.branches[0][0], Node("body", at, None, (self._probe(at, "default"),)))
        branches = ((value, Node("body", at)), otherwise) if others else (otherwise,)
        return replace(rule, arguments=arguments, branches=branches, default=False)

    def _rule(self, rule: Rule) -> Rule:
        branches = []
        for number, (value, body) in enumerate(rule.branches):
            statements = self._term(body).children
            is_defined = Node("array", rule.at, None, (*rule.keys, value))
            # With no value of its own, an `else` is known only by its body.
            at = rule.at if not number else value.at if value.at != rule.at else body.at
            branches.append((self._term(value), body.having([*statements, is_defined, self._probe(at, "head")])))
        return replace(rule, branches=tuple(branches))

    def _term(self, node: Node) -> Node:
        if node.kind != "body":
            return node.having(map(self._term, node.children))
        return node.having(
            part for one in node.children for part in (self._probe(one.at, "statement"), self._term(one))
        )

    def _probe(self, at: Location, kind: str) -> Node:
        number = self._probes.setdefault((at, kind), len(self._probes))
        return Node("call", at, False, (Node("root", at, PROBE), Node("constant", at, str(number))))


def _head(rule: Rule) -> tuple[Path, Path]:
    return rule.name, leading_names(rule.keys)
