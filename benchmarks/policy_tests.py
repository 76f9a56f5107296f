"""Times `callgate policy test` beside `opa test`, on the same cases: `scripts/benchmark policy-tests [CASES]`."""

import json
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from callgate.workbench.case_text import file_text
from tests.support.programs import program

ROUNDS = 5
CASES_IN_A_FILE = 100
PRINCIPALS = {"support": {"account": "support"}, "finance": {"account": "finance"}}
POLICY = """
lists: {refunders: [finance]}
tools: [{upstream: billing, match: read_invoice, access: read, arguments: {path: path}}]
rules:
  - {id: use, tools: [refund, read_invoice], when: {upstream: billing}, effect: allow}
  - id: large
    tools: [refund]
    when: {arguments.amount: {gt: 500}}
    unless: {principal.account: {in: {list: refunders}}}
    effect: approve
  - {id: huge, tools: [refund], when: {arguments.amount: {gt: 5000}}, effect: deny}
  - {id: secrets, tools: [read_invoice], when: {facts.paths: {any: {glob: "**/*.pem"}}}, effect: deny}
"""
REGO_POLICY = """package billing

used if {
	input.upstream == "billing"
	input.name in {"refund", "read_invoice"}
}

default decision := {"effect": "deny", "rule": "default"}

decision := {"effect": "deny", "rule": "huge"} if {
	input.name == "refund"
	input.arguments.amount > 5000
} else := {"effect": "deny", "rule": "secrets"} if {
	input.name == "read_invoice"
	glob.match("**/*.pem", ["/"], input.arguments.path)
} else := {"effect": "approve", "rule": "large"} if {
	used
	input.name == "refund"
	input.arguments.amount > 500
	not input.principal.account in {"finance"}
} else := {"effect": "allow", "rule": "use"} if used
"""
REGO_TABLE = """package table_test

test_all[case.name] if {
	some case in data.cases
	data.billing.decision == case.expected with input as case.input
}
"""


def cases(count: int) -> Iterator[dict[str, Any]]:
    chance = Random(1)
    for number in range(count):
        who, amount = chance.choice(list(PRINCIPALS)), chance.randrange(7000)
        if number % 2:
            call, arguments = "refund", {"amount": amount, "invoice": f"inv-{number}"}
            is_large = amount > 500 and who != "finance"
            expect, rule = ("deny", "huge") if amount > 5000 else ("approve", "large") if is_large else ("allow", "use")
        else:
            call, arguments = "read_invoice", {"path": f"/srv/invoices/{number}.{'pdf' if amount % 4 else 'pem'}"}
            expect, rule = ("allow", "use") if amount % 4 else ("deny", "secrets")
        asked = {"as": who, "call": call, "upstream": "billing", "arguments": arguments}
        yield {"name": f"case {number}", **asked, "expect": expect, "rule": rule}


def for_opa(case: dict[str, Any]) -> dict[str, Any]:
    given = {"name": case["call"], "upstream": "billing", "principal": PRINCIPALS[case["as"]]}
    expected = {"effect": case["expect"], "rule": case["rule"]}
    return {
        "name": case["name"].replace(" ", "_"),
        "input": {**given, "arguments": case["arguments"]},
        "expected": expected,
    }


def in_rego(case: dict[str, Any]) -> str:
    name, given, expected = for_opa(case).values()
    return f"test_{name} if billing.decision == {json.dumps(expected)} with input as {json.dumps(given)}\n"


def lay_out(folder: Path, count: int) -> dict[str, list[str]]:
    """The commands, to be run in that folder."""
    every = list(cases(count))
    files = {
        "config.yaml": "upstreams: {billing: {command: unused}}",
        "policies/billing.yaml": POLICY,
        "rego/billing.rego": REGO_POLICY,
        "table/billing.rego": REGO_POLICY,
        "table/table_test.rego": REGO_TABLE,
        "table/data.json": json.dumps({"cases": list(map(for_opa, every))}),
    }
    for start in range(0, count, CASES_IN_A_FILE):
        part = every[start : start + CASES_IN_A_FILE]
        files[f"policy-tests/{start}.yaml"] = file_text(part, PRINCIPALS)
        head = f"package part{start}_test\n\nimport data.billing\n\n"
        files[f"rego/part{start}_test.rego"] = head + "\n".join(map(in_rego, part))
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return {
        "callgate policy test": [sys.executable, "-m", "callgate", "policy", "test"],
        "opa test, a rule for each case": [str(program("opa")), "test", "rego"],
        "opa test, one rule over a JSON table": [str(program("opa")), "test", "table"],
    }


def run(command: list[str], folder: Path, count: int) -> tuple[float, float]:
    """Seconds on the clock, and of CPU. Every case must have passed."""
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True, timeout=600).stdout
    if not re.search(f"^{count} passed, 0 failed|^PASS: {count}/{count}$", output, re.MULTILINE):
        sys.exit(f"Not every case ran: {output[-200:]}")
    return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main(count: int = 10_000) -> None:
    with TemporaryDirectory(prefix="callgate-benchmark-") as folder:
        commands = lay_out(Path(folder), count)
        rounds = [[run(command, Path(folder), count) for command in commands.values()] for _ in range(ROUNDS)]
    medians = [list(map(statistics.median, zip(*turns, strict=True))) for turns in zip(*rounds, strict=True)]
    for name, (seconds, cpu) in zip(commands, medians, strict=True):
        print(f"{seconds:6.2f} s  {cpu:6.2f} s of CPU  {name}")
    if medians[0][0] > min(seconds for seconds, _ in medians[1:]):
        sys.exit("Missed: Callgate is the slower.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
