import json
import sys
from collections import defaultdict
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import click
import uvloop

from benchmarks.load import Round, WrongAnswerError, run_round
from benchmarks.report import summarise, table
from benchmarks.servers import Servers
from benchmarks.workloads import WORKLOADS

LEAST_TIMES_FASTMCP = {"read": 8, "read-legacy": 8}
_SEED = 1


def measure(
    servers: Servers, cells: list[tuple[str, str]], rounds: int, seconds: float
) -> dict[tuple[str, str], list[Round]]:
    """Every round visits each cell, a workload and a subject, so that a noisy moment is not one subject's alone."""
    endpoints = {(name, subject): servers.endpoint(subject, WORKLOADS[name].setup) for name, subject in cells}
    results = defaultdict(list)
    for number in range(rounds):
        click.echo(f"Round {number + 1} of {rounds}", err=True)
        for (name, subject), endpoint in endpoints.items():
            workload = WORKLOADS[name]
            questions = workload.questions(Random(f"{_SEED} {name} {number}"), servers.site_root(workload.setup))
            warm_up = workload.callers if number else workload.first_calls
            try:
                result = uvloop.run(run_round(endpoint, questions, workload.callers, warm_up, seconds))
            except (WrongAnswerError, OSError) as error:
                raise WrongAnswerError(f"{subject} failed at {name}: {error!r}") from None
            results[name, subject].append(result)
    return results


@click.command(epilog=f"Workloads: {', '.join(WORKLOADS)}. The default is all of them.")
@click.argument("workloads", nargs=-1, type=click.Choice(WORKLOADS), metavar="[WORKLOAD]...")
@click.option("--rounds", type=click.IntRange(1, 100), default=5, show_default=True)
@click.option("--seconds", type=click.FloatRange(0.1, 60), default=0.4, show_default=True, help="Of each turn.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the Markdown table.")
def main(workloads: tuple[str, ...], rounds: int, seconds: float, as_json: bool) -> None:
    """Time Callgate beside FastMCP's proxy. Exits 1 if a reply is wrong or a target is missed."""
    cells = [(name, subject) for name in workloads or WORKLOADS for subject in WORKLOADS[name].subjects]
    with TemporaryDirectory(prefix="callgate-benchmark-") as folder, Servers(Path(folder)) as servers:
        try:
            rows = summarise(measure(servers, cells, rounds, seconds))
        except WrongAnswerError as error:
            raise click.ClickException(str(error)) from None
    click.echo(json.dumps(rows, indent=2) if as_json else table(rows))
    misses = [
        f"Missed: in `{row['workload']}`, FastMCP takes {times:.2f} times Callgate's CPU. The target is {least}."
        for row in rows
        if row["subject"] == "callgate"
        and (times := row["times_fastmcp"] or 0) < (least := LEAST_TIMES_FASTMCP.get(row["workload"], 0))
    ]
    if misses:
        sys.exit("\n".join(misses))


if __name__ == "__main__":
    main(prog_name="scripts/benchmark")
