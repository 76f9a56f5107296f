"""Times `--coverage` and `--mutate` beside a plain run of the same tests: `scripts/benchmark mutation [RULES]`."""

import json
import resource
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from callgate.workbench.case_text import file_text

ROUNDS = 3
REPOSITORY = Path(__file__).parents[1]


def lay_out(folder: Path, count: int, *, thorough: bool) -> Path:
    """A rule with a limit of its own for each tool. Tests that are not thorough miss both sides of the limit."""
    rules = [{"id": "use", "when": {"upstream": "shop"}, "effect": "allow"}]
    tests = [{"name": "a stranger", "call": "any", "upstream": "newcomer", "expect": "deny", "rule": "default"}]
    for number in range(1, count):
        tool, most, margin = f"tool_{number}", 100 + number, 0 if thorough else 50
        when = {"upstream": "shop", "arguments.amount": {"gt": most}}
        rules.append({"id": f"cap.{number}", "tools": [tool], "when": when, "effect": "deny"})
        for amount, expect in (most - margin, "allow"), (most + 1 + margin, "deny"):
            call = {"call": tool, "upstream": "shop", "arguments": {"amount": amount}}
            tests.append({"name": f"{tool} with {amount}", **call, "expect": expect})
        tests += [{**tests[0], "call": tool}] * thorough
    for name, text in {
        "config.yaml": "upstreams: {shop: {command: unused}}",
        "policies/shop.yaml": json.dumps({"rules": rules}, indent=1),
        "policy-tests/shop.yaml": file_text(tests, {}),
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def run(folder: Path, *options: str) -> tuple[float, dict]:
    """Seconds of CPU, and the report."""
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "callgate", "policy", "test", "--json", *options]
    report = json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=False, timeout=600).stdout)
    if report.get("failed") != 0:
        sys.exit(f"The tests in {folder} do not pass.")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used, report


def main(count: int = 1000) -> None:
    print("| Policy | Tests | Changes | Survivors | Plain run | `--coverage` | `--mutate` |\n|---|" + "--:|" * 6)
    with TemporaryDirectory(prefix="callgate-benchmark-") as temporary:
        folders = {
            "The starter policy": REPOSITORY,
            f"{count:,} rules, tested well": lay_out(Path(temporary, "well"), count, thorough=True),
            f"{count:,} rules, tested loosely": lay_out(Path(temporary, "loosely"), count, thorough=False),
        }
        for title, folder in folders.items():
            rounds = [[run(folder), run(folder, "--coverage"), run(folder, "--mutate")] for _ in range(ROUNDS)]
            times = [statistics.median(seconds for seconds, _ in turns) for turns in zip(*rounds, strict=True)]
            report = rounds[0][2][1]
            noticed, survived = report["mutation"]["noticed"], report["mutation"]["survived"]
            cells = [f"{one:,}" for one in (report["passed"], noticed + survived, survived)]
            print("|", " | ".join([title, *cells, *(f"{seconds:.1f} s" for seconds in times)]), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
