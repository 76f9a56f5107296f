import pytest
from hypothesis import given, settings

from callgate.editable.problems import LoadError
from callgate.workbench.cases import filled, read_cases
from tests.support.malformed import damaged
from tests.support.policy import ALLOW_ALL, policy_of
from tests.support.suites import run_tests

EVERY_FIELD = """
now: "2027-03-01T09:00:00+09:00"
site: demo
principals: {a: {scopes: ["*"], claims: {x: 1}, key: {expires_at: "2028-01-01T00:00:00Z"}}}
tests:
  - {name: a, as: a, call: write_file, arguments: {path: a, content: {$text: 5}}, facts: {file_bytes: 1}, expect: deny}
  - {name: b, read: "file:///a", upstream: up, http: {origin: x, headers: {A: b}}, expect: allow, rule: use}
  - {name: c, call: t, upstream: up, expect: allow, obligations: {max_rows: 1, label: false}, strips: [a], keeps: b}
"""
POLICY = policy_of(ALLOW_ALL, "{id: strip, strip_headers: [a]}")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("call: list_files, expct: allow", "Did you mean `expect`?"),
        ("call: list_files, as: agnt", "There is no principal `agnt`. Did you mean `agent`?"),
        ("call: list_files, prompt: a", "exactly one of"),
        ("call: a, upstream: a, backend: files", "only one target"),
        ("call: read_fle, backend: files", "Did you mean `read_file`?"),
        ("call: read_file, arguments: {pth: a}", "Did you mean `path`?"),
        ("call: read_file, facts: {paths: [a]}", "Unknown field `paths`."),
        ("call: list_files, now: 2027-03-01T09:00", "not a time with a zone"),
        ("call: list_files, now: 0001-01-01T00:00+09:00", "not a time with a zone"),
        ("call: list_files, strips: a, keeps: a", "under `strips` too"),
        ("call: list_files, obligations: {max_row: 1}", "Did you mean `max_rows`?"),
        ("call: a, upstream: a, arguments: {a: {$text: -1}}", "with a size"),
        ("call: a, upstream: a, arguments: {$text: 1}", "in place of a value"),
        ("call: a, upstream: a, arguments: {a: [&big {$text: 30000000}, *big]}", "add up to over 33,554,432"),
    ],
)
def test_a_faulty_test_does_not_load(fields, expected):
    cases, (problem,) = read_cases(
        "t", f"principals: {{agent: {{}}}}\ntests: [{{name: t, expect: deny, {fields}}}]".encode()
    )
    assert (cases, problem.location.line) == ([], 2)
    assert expected in str(problem)


def test_every_field_loads():
    cases, problems = read_cases("t", EVERY_FIELD.encode())
    assert (len(cases), problems) == (3, [])


def test_fillers_stand_for_values_of_a_size():
    arguments = {"a": [{"$text": 2}], "b": {"$base64": 2}, "c": {"$rows": 2}, "d": {"$text": {"$search": "x"}}}
    assert filled(arguments) == {"a": ["aa"], "b": "AAA=", "c": [{}, {}], "d": {"$text": {"$search": "x"}}}


@settings(max_examples=400)
@given(damaged(EVERY_FIELD))
def test_a_damaged_file_runs_or_is_explained(content):
    try:
        places = [outcome.location for outcome in run_tests(POLICY, content)]
    except LoadError as error:
        places = [problem.location for problem in error.problems]
    assert all(place.file == "t.yaml" for place in places)
