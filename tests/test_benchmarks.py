"""The benchmark still runs, and cannot mistake a refusal for a fast call. Nothing here is timed."""

from dataclasses import replace
from random import Random

import pytest
import uvloop

from benchmarks import policy_tests
from benchmarks.load import Round, WrongAnswerError, run_round
from benchmarks.report import summarise, table
from benchmarks.servers import Servers
from benchmarks.workloads import WORKLOADS


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("benchmark")) as servers:
        yield servers


def one_call_each(endpoint, questions):
    return uvloop.run(run_round(endpoint, questions, callers=2, warm_up_calls=0, seconds=0))


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_gets_right_answers(servers, name):
    workload = WORKLOADS[name]
    for subject in set(workload.subjects) - {"fastmcp"}:
        questions = workload.questions(Random(0), servers.site_root(workload.setup))
        assert len(one_call_each(servers.endpoint(subject, workload.setup), questions).latencies) == 2


@pytest.mark.parametrize(
    ("key", "path", "seen"),
    [
        ("wrong", "/srv/project/a.md", "HTTP 401"),
        (None, "/srv/project/.env", "notes.no-secrets"),
        (None, "/srv/project/another.md", "A line of a note"),
    ],
)
def test_a_refusal_or_another_answer_stops_the_run(servers, key, path, seen):
    endpoint = servers.endpoint("callgate", "modern")
    question = next(WORKLOADS["read"].questions(Random(0), None))
    question.params["arguments"]["path"] = path
    with pytest.raises(WrongAnswerError, match=seen):
        one_call_each(replace(endpoint, key=key or endpoint.key), iter([question]))


def test_the_table_gives_medians_of_rounds():
    callgate = [Round(cpu, 1, [0.002] * 1000) for cpu in (0.1, 0.9, 0.2)]
    rows = summarise({("read", "callgate"): callgate, ("read", "fastmcp"): [Round(1, 1, [0.05] * 500)]})
    assert "| **Callgate** | 200 | 10.0 | 1,000 | 2.00 | 2.00 |" in table(rows)


def test_both_runners_of_policy_tests_must_pass_every_case(tmp_path):
    for command in policy_tests.lay_out(tmp_path, 120).values():
        policy_tests.run(command, tmp_path, 120)
        with pytest.raises(SystemExit, match="Not every case ran"):
            policy_tests.run(command, tmp_path, 121)
