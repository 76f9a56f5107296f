"""Runs the rounds, and turns them into figures."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from random import Random
from statistics import median

import click
import uvloop

from benchmarks.load import Round, WrongAnswerError, run_round
from benchmarks.servers import Servers
from benchmarks.workloads import WORKLOADS

Cell = tuple[str, str]  # a workload and a subject

FIRST_PASS = "first-pass"  # in place of a subject: Callgate, when every key is new to it
PAIR = "nginx+opa"
_SEED = 1


@dataclass(frozen=True)
class Figures:
    cpu_us: float  # with its helpers'
    cpu_us_by_round: list[float]
    parts_cpu_us: dict[str, float] = field(default_factory=dict)
    calls_per_second: float | None = None  # a sum of two servers that were timed apart has none of these
    p50_ms: float | None = None
    p99_ms: float | None = None


def measure(servers: Servers, cells: list[Cell], rounds: int, seconds: float) -> dict[Cell, list[Round]]:
    """Every round visits each cell, so that a noisy moment is not one subject's alone."""

    def turn(name: str, subject: str, number: int, *, is_first_pass: bool = False) -> Round:
        workload = WORKLOADS[name]
        endpoint, keys = servers.endpoint(subject, workload.setup), servers.keys(workload.setup)
        questions = workload.questions(Random(f"{_SEED} {name} {number}"), keys)
        try:
            if is_first_pass:
                return uvloop.run(run_round(endpoint, islice(questions, len(keys)), workload.callers, 0, None))
            return uvloop.run(run_round(endpoint, questions, workload.callers, workload.warm_up, seconds))
        except (WrongAnswerError, OSError) as error:
            raise WrongAnswerError(f"{subject} failed at {name}: {error!r}") from None

    results = defaultdict(list)
    for name, subject in cells:
        servers.endpoint(subject, WORKLOADS[name].setup)
    for name, subject in cells:
        if WORKLOADS[name].first_pass:
            results[name, FIRST_PASS].append(turn(name, subject, -1, is_first_pass=True))
    for number in range(rounds):
        click.echo(f"Round {number + 1} of {rounds}", err=True)
        for cell in cells:
            results[cell].append(turn(*cell, number))
    return results


def summarise(rounds: dict[Cell, list[Round]]) -> dict[Cell, Figures]:
    figures = {cell: _figures(its) for cell, its in rounds.items()}
    for name in [name for name, subject in rounds if subject == "opa"]:
        relay, judge = figures.pop((name, "nginx")), figures.pop((name, "opa"))
        sums = [one + other for one, other in zip(relay.cpu_us_by_round, judge.cpu_us_by_round, strict=True)]
        figures[name, PAIR] = Figures(median(sums), sums, {"nginx": relay.cpu_us, "OPA": judge.cpu_us})
    return figures


def _figures(rounds: list[Round]) -> Figures:
    cpu = [1e6 * (one.cpu_seconds + sum(one.helpers_cpu_seconds.values())) / len(one.latencies) for one in rounds]
    parts = {
        title: median(1e6 * one.helpers_cpu_seconds[title] / len(one.latencies) for one in rounds)
        for title in rounds[0].helpers_cpu_seconds
    }
    latencies = sorted(latency for one in rounds for latency in one.latencies)
    rate = median(len(one.latencies) / one.seconds for one in rounds)
    return Figures(median(cpu), cpu, parts, rate, 1e3 * median(latencies), 1e3 * latencies[len(latencies) * 99 // 100])
