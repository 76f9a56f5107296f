import pytest

from tests.support.suites import only_problem, suite_of

TEST = "tests: [{name: reads, upstream: up, expect: allow, %s}]"


def test_a_test_runs_for_every_combination():
    cases = suite_of(TEST % "arguments: {n: 1}, each: {call: [a, b], arguments.path: [x, [1]]}").cases
    assert [(case.name, case.subject.name, case.arguments) for case in cases] == [
        ("reads (a, x)", "a", {"n": 1, "path": "x"}),
        ("reads (a, [1])", "a", {"n": 1, "path": [1]}),
        ("reads (b, x)", "b", {"n": 1, "path": "x"}),
        ("reads (b, [1])", "b", {"n": 1, "path": [1]}),
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("call: a, each: {call: [b]}", "gives `call` outside `each` too"),
        ("call: a, arguments: {n: 1}, each: {arguments.n: [2]}", "gives `arguments.n` outside `each` too"),
        ("call: a, each: {path: [b]}", "`path` cannot be a name here"),
        ("each: {call: []}", "is empty"),
        ("each: {call: a}", "must be a list"),
        (f"call: a, each: {{arguments.a: &n {list(range(101))}, arguments.b: *n}}", "over 10,000 tests"),
    ],
    ids=range(6),
)
def test_a_faulty_table_does_not_load(fields, message):
    assert message in only_problem(TEST % fields).message


def test_a_misspelt_tool_in_a_table_is_caught():
    problem = only_problem("tests: [{name: a, backend: files, each: {call: [read_file, red_file]}, expect: allow}]")
    assert "no tool `red_file`" in problem.message
