"""Rounds become figures, and figures a Markdown table."""

from statistics import median
from typing import TypedDict

from benchmarks.load import Round
from benchmarks.workloads import WORKLOADS

_TITLES = {"upstream": "Bare upstream", "forwarder": "Forwarder", "callgate": "**Callgate**", "fastmcp": "FastMCP"}


class Figures(TypedDict):
    workload: str
    subject: str
    cpu_us: float
    cpu_us_by_round: list[float]
    calls_per_second: float
    p50_ms: float
    p99_ms: float
    calls: int
    times_fastmcp: float | None


def summarise(rounds: dict[tuple[str, str], list[Round]]) -> list[Figures]:
    cpu = {cell: [1e6 * one.cpu_seconds / len(one.latencies) for one in its] for cell, its in rounds.items()}
    rows = []
    for (workload, subject), its in rounds.items():
        latencies = sorted(latency for one in its for latency in one.latencies)
        own, rival = median(cpu[workload, subject]), cpu.get((workload, "fastmcp"))
        row = Figures(
            workload=workload,
            subject=subject,
            cpu_us=own,
            cpu_us_by_round=cpu[workload, subject],
            calls_per_second=median(len(one.latencies) / one.seconds for one in its),
            p50_ms=1e3 * median(latencies),
            p99_ms=1e3 * latencies[len(latencies) * 99 // 100],
            calls=len(latencies),
            times_fastmcp=median(rival) / own if rival and own else None,
        )
        rows.append(row)
    return rows


def table(rows: list[Figures]) -> str:
    lines = [
        "| Work | Callers | Server | CPU µs a call | FastMCP's CPU ÷ this | Calls/s | p50 ms | p99 ms |",
        "|---|--:|---|--:|--:|--:|--:|--:|",
    ]
    for row in rows:
        workload = WORKLOADS[row["workload"]]
        work = [workload.title, str(workload.callers)] if row["subject"] == workload.subjects[0] else ["", ""]
        ratio = f"{row['times_fastmcp']:.1f}" if row["times_fastmcp"] else ""
        speed = [f"{row['calls_per_second']:,.0f}", f"{row['p50_ms']:.2f}", f"{row['p99_ms']:.2f}"]
        lines.append(
            f"| {' | '.join([*work, _TITLES[row['subject']], format(row['cpu_us'], ',.0f'), ratio, *speed])} |"
        )
    return "\n".join(lines)
