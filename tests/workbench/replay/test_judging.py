import base64
from collections import Counter
from functools import cache

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from callgate.config.recording import Recording
from callgate.policy.compiled import Policy
from callgate.policy.decide import decide
from callgate.policy.shadow import shift_between
from callgate.workbench.replay.judging import rule_on
from callgate.workbench.replay.restoring import restore
from tests.support.policy import ALLOW_ALL, input_of, policy_of
from tests.support.recordings import TOKEN, links_to, recorded, replayed

OPEN = policy_of(ALLOW_ALL)
REGO = """package callgate.a
deny contains {"id": "rego.no"} if startswith(input.arguments.a, "ghp_")
allow contains {"id": "rego.yes"} if input.facts.bytes > 20
"""


def declaring(arguments, *rules, more=""):
    return policy_of(ALLOW_ALL, *rules, tools=f"{{upstream: up, match: tool, arguments: {arguments}{more}}}")


def denying(when):
    return f"{{id: guard, when: {when}, effect: deny}}"


@pytest.mark.parametrize(
    ("kind", "value", "when"),
    [
        ("text", "é" * 5000, "{facts.bytes: 10000}"),
        ("base64", base64.b64encode(bytes(5000)).decode(), "{facts.bytes: 5000}"),
        ("rows", [{"a": n} for n in range(5000)], "{facts.rows: 5000}"),
        ("rows", [{"password": "hunter2"}], "{facts.rows: 1}"),
        ("url", "https://example.com/a?token=1", "{facts.urls.host: {any: example.com}}"),
        ("headers", {"Authorization": "x"}, "{facts.headers: {any: authorization}}"),
        ("headers", ["Cookie: a=b"], "{facts.headers: {any: cookie}}"),
    ],
    ids=range(7),
)
def test_facts_that_hold_no_secret_outlast_the_masking(kind, value, when):
    record = recorded(declaring(f"{{a: {kind}}}"), arguments={"a": value})
    assert record.hidden
    assert replayed(declaring(f"{{a: {kind}}}", denying(when)), record) == "deny by guard"


def test_facts_follow_the_new_declarations():
    edited = declaring("{q: sql}", denying("{facts.sql.destroys: true}"))
    assert replayed(edited, recorded(OPEN, arguments={"q": "DROP TABLE a"})) == "deny by guard"
    assert replayed(edited, recorded(OPEN, arguments={"q": "SELECT 1"})) == "allow by use"
    assert replayed(edited, recorded(OPEN, arguments={"q": f"SELECT '{TOKEN}'"})) == "`facts.invalid.sql` is masked"


def test_a_masked_value_matters_only_if_it_could_turn_the_decision():
    record = recorded(OPEN, arguments={"token": "x", "n": 1})
    reads = denying("{arguments.token: x}")
    assert replayed(policy_of(ALLOW_ALL, reads), record) == "`arguments.token` is masked"
    assert replayed(policy_of(ALLOW_ALL, denying("{arguments.token: x, arguments.n: 2}")), record) == "allow by use"
    assert replayed(policy_of(reads), record) == "deny by default"
    assert replayed(policy_of(ALLOW_ALL, reads, "{id: never, effect: deny}"), record) == "deny by never"


def test_links_come_from_the_record():
    edited = declaring("{p: path}", denying("{facts.paths: {any: {under: /etc}}}"))
    call = {"arguments": {"p": ["/srv/a", "/srv/b"]}, "paths": links_to(a="/etc/passwd")}
    assert replayed(edited, recorded(declaring("{p: path}"), **call)) == "deny by guard"
    assert replayed(edited, recorded(OPEN, **call)) == "`facts.paths` is unrecorded"


def test_live_facts_come_from_the_record():
    edited = policy_of(ALLOW_ALL, denying("{facts.file_bytes: {gt: 5}}"))
    assert replayed(edited, recorded(OPEN, "read_file", backend="files", live={"file_bytes": 6})) == "deny by guard"
    assert replayed(edited, recorded(OPEN, "read_file", backend="files")) == "`facts.file_bytes` is unrecorded"
    cheap = denying("{facts.quote: {gt: 5}}")
    record = recorded(declaring("{}", more=", cost: {quote: price}"), live={"quote": 6})
    assert replayed(declaring("{}", cheap, more=", cost: {quote: price}"), record) == "deny by guard"
    assert replayed(declaring("{}", cheap, more=", cost: {quote: other}"), record) == "`facts.quote` is unrecorded"
    assert replayed(declaring("{}", cheap, more=", cost: 5"), record) == "allow by use"


def test_an_origin_that_leaves_the_policy_is_refused():
    listing = policy_of(ALLOW_ALL, more="origins: [https://app.example.com]")
    record = recorded(listing, http={"origin": "https://app.example.com"})
    assert (replayed(listing, record), replayed(OPEN, record)) == ("allow by use", "deny by baseline.origin")


def test_a_persons_own_act_needs_no_approval():
    record = recorded(OPEN, principal={"key": {"status": "active", "kind": "console"}})
    assert replayed(policy_of(ALLOW_ALL, "{id: ask, effect: approve}"), record) == "allow by ask"


def test_rego_is_unknown_only_where_it_reads_what_is_lacking():
    edited = with_rego(OPEN)
    assert replayed(edited, recorded(OPEN, arguments={"a": TOKEN})) == "`arguments.a` is masked"
    assert replayed(edited, recorded(OPEN, arguments={"a": "ghp_", "b": TOKEN})) == "deny by rego.no"


@cache
def rego():
    return policy_of(rego=REGO).rego


def with_rego(policy):
    baseline, own = policy.rules[: -len(policy.rule_nodes)], policy.rules[-len(policy.rule_nodes) :]
    return Policy("", baseline, own, policy.declarations, policy.origins, policy.lists, rego())


TEXTS = st.sampled_from(
    ["x", "", "[masked]", "[cut]", TOKEN, "/a", "/b", f"/{TOKEN}", "../x", "x" * 30, "eHh4" * 8, "A: b", "Cookie: c",
     "https://a.example/", "https://a.example/?token=1", f"https://a.example/{TOKEN}", "SELECT 1", "DROP TABLE token"]
)  # fmt: skip
NAMES = st.sampled_from(["a", "b", "password"])
VALUES = st.recursive(
    TEXTS | st.sampled_from([1, 9, None, True]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES | st.just(TOKEN), inner, max_size=2),
    max_leaves=4,
)
ARGUMENT_PATHS = st.sampled_from(["a", "b", "password", "a.a", "a.password"])
MATCHERS = st.sampled_from(
    ["x", "'[masked]'", "{not: x}", "{contains: ghp_}", "{length: {gt: 8}}", "{gt: 5}", "{present: true}",
     "{any: {contains: ghp_}}", "{all: x}", "{in: [x], optional: true}"]
)  # fmt: skip
CONDITIONS = st.builds("arguments.{}: {}".format, ARGUMENT_PATHS, MATCHERS) | st.sampled_from(
    ["facts.bytes: {gt: 20}", "facts.rows: {gt: 1}", "facts.paths: {any: {under: /etc}}", "facts.quote: {gt: 8}",
     "facts.urls.path: {all: /}", "facts.headers: {any: cookie}", "facts.sql.read_only: true",
     "facts.by_argument.a.bytes: {lt: 9}", "principal.claims.password: x", "http.headers.x-a: {contains: ghp_}"]
)  # fmt: skip
CLAUSES = st.lists(CONDITIONS, min_size=1, max_size=2, unique_by=lambda text: text.split(":")[0]).map(", ".join)
RULES = st.builds(
    "{}, {}".format,
    st.builds("when: {{{}}}".format, CLAUSES)
    | st.builds("unless: {{{}}}".format, CLAUSES)
    | st.builds("when: [{{{}}}, {{{}}}], unless: {{{}}}".format, CLAUSES, CLAUSES, CLAUSES),
    st.sampled_from(
        [*map("effect: {}".format, ["allow", "deny", "approve", "propose", "allow, label: a"]), "max_rows: 1"]
    ),
)
DECLARATIONS = st.builds(
    lambda kinds, cost: "{" + ", ".join(map(": ".join, kinds.items())) + "}" + cost,
    st.dictionaries(
        ARGUMENT_PATHS, st.sampled_from(["text", "base64", "rows", "path", "url", "headers", "sql"]), max_size=2
    ),
    st.sampled_from(["", "", ", cost: {credits: 1, per: a}"]),
)


def test_a_replay_says_unknown_or_what_the_real_input_gives():
    seen = Counter()

    @settings(derandomize=True, max_examples=200, deadline=None, suppress_health_check=list(HealthCheck))
    @given(
        st.lists(st.tuples(st.dictionaries(NAMES, VALUES, min_size=1), TEXTS), min_size=4, max_size=4),
        DECLARATIONS,
        st.none() | DECLARATIONS,
        st.lists(RULES, min_size=1, max_size=3),
        st.tuples(st.booleans(), st.booleans(), st.booleans()),
    )
    def check(calls, declared, redeclared, rules, switches):
        grants, uses_rego, is_local = switches
        tools = f"{{upstream: up, match: tool, arguments: {redeclared or declared}}}"
        old = declaring(declared)
        new = policy_of(*[ALLOW_ALL] * grants, *(f"{{id: r{n}, {rule}}}" for n, rule in enumerate(rules)), tools=tools)
        new = with_rego(new) if uses_rego else new
        for arguments, text in calls:
            call = {"principal": {"claims": {"password": text}}, "http": {"headers": {"x-a": text}}}
            call |= {"paths": links_to(a="/etc/a")} if is_local else {}
            record = recorded(old, arguments=arguments, settings=Recording(max_text_chars=28), **call)
            real, decision = (
                decide(new, input_of(new, arguments=arguments, **call)),
                rule_on(new, restore(new, record, ())).decision,
            )
            seen[bool(record.hidden), decision and decision.effect] += 1
            if decision:
                assert not shift_between(real, decision).changes
                assert not shift_between(decision, real).changes
                assert decision.rule in {"default", *(one.rule for one in real.findings if one.effect == real.effect)}
                assert record.hidden or record.links is not None or decision == real

    check()
    assert min(seen[True, effect] for effect in (None, "allow", "deny")) >= 20, seen
