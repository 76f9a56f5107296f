"""Small random policies and calls, drawn from so few values that every condition comes out each way."""

import json
from itertools import product

from hypothesis import strategies as st

from callgate.policy.inputs import Subject, build_input, caller_input, context_input
from callgate.policy.load import load_policy

TOOLS = ("declared", "bare", "undeclared", "paid")
_DECLARATIONS = """
  {upstream: up, match: declared, access: read, arguments: {path: {kind: path, base: /srv}, body: text}},
  {upstream: up, match: bare, arguments: {}, cost: 3},
  {upstream: up, match: paid, arguments: {}, cost: {credits: 2, per: count}}
"""
_CONDITIONS = [
    *({"upstream": name} for name in ("up", "other")),
    {"tool.access": "read"},
    {"principal.role": "admin"},
    {"principal.account": "ann"},
    {"principal.claims.team": "ops"},
    {"principal.claims.team": {"not": "ops"}},
    {"principal.claims.team": {"in": "ops", "optional": True}},
    {"arguments.x": {"gt": 5}},
    {"arguments.x": {"present": False}},
    {"arguments.path": {"under": "/srv/docs"}},
    {"facts.paths": {"all": {"under": "/srv/docs"}}},
    {"facts.extensions": {"any": "txt"}},
    {"facts.bytes": {"gt": 2}},
    {"facts.sizes": {"any": {"gt": 2}}},
    {"facts.by_argument": {"length": {"gt": 1}}},
    {"facts.quote": {"gt": 2}},
    {"facts.rows": {"gt": 0}},
    {"context.labels": {"any": "tainted"}},
    {"context.work.active": True},
    {"http.client_ip": {"cidr": "10.0.0.0/8"}},
    {"now": {"during": {"hours": "09:00-18:00", "zone": "UTC"}}},
]
_REGO_BODIES = [
    'input.principal.role == "admin"',
    'input.tool.access == "read"',
    "input.arguments.x == 9",
    "count(input.facts.paths) > 0",
    'object.get(input, ["context", "work", "active"], false)',
    "1 / count(input.context.labels) > 5",
]

_clauses = st.lists(st.sampled_from(_CONDITIONS), min_size=1, max_size=2).map(lambda two: two[0] | two[-1])
_conditions = st.lists(_clauses, min_size=1, max_size=2)
_rules = st.fixed_dictionaries(
    {"effect": st.sampled_from(["allow", "allow", "deny", "approve", "propose"])},
    optional={
        "tools": st.sampled_from(TOOLS),
        "when": _conditions,
        "unless": _conditions,
        "mode": st.sampled_from(["enforce", "enforce", "shadow"]),
    },
)


def _policy(rules, sets=()):
    numbered = [{"id": f"r{number}", **rule} for number, rule in enumerate(rules)]
    files = {"a.yaml": f"rules: {json.dumps(numbered)}\ntools: [{_DECLARATIONS}]".encode()}
    for tool, (name, body) in zip(TOOLS, sets, strict=False):
        head = f"# METADATA\n# custom:\n#   tools: [{tool}]\npackage callgate.{tool}\n"
        files[f"{tool}.rego"] = f'{head}\n{name} contains {{"id": "in.{tool}"}} if {body}\n'.encode()
    return load_policy(files)


_grants = st.sampled_from([[{"effect": "allow"}], []])
_rule_lists = st.builds(list.__add__, _grants, st.lists(_rules, max_size=4))


def policies():
    return st.builds(_policy, _rule_lists)


def simplest_policies():
    """Each condition alone, in each place."""
    for condition, part in product(_CONDITIONS, ["when", "unless"]):
        yield _policy([{"effect": "allow", part: condition}])
        yield _policy([{"effect": "allow"}, {"effect": "deny", part: condition}])


def rego_policies():
    """Each tool has a package of its own, since loading Rego starts a process."""
    sets = st.tuples(st.sampled_from(["allow", "deny", "approve"]), st.sampled_from(_REGO_BODIES))
    return st.builds(_policy, _rule_lists, st.tuples(*[sets] * len(TOOLS)))


def random_principal(rng):
    return {
        "account": rng.choice(["ann", "bob"]),
        "role": rng.choice(["admin", "member"]),
        "scopes": rng.choice([["*"], ["*"], ["up"], ["up:read"]]),
        "claims": rng.choice([{}, {"team": "ops"}, {"team": "web"}, {"team": 7}]),
        "key": {"id": "k", "kind": "connection", "status": "active", "expires_at": "2200-01-01T00:00:00Z"},
    }


def random_caller(rng, principal):
    http = {"host_allowed": True, "origin_allowed": True, "client_ip": rng.choice(["10.0.0.1", "127.0.0.1"])}
    caller = caller_input("demo", principal, http, rng.choice([0, 12 * 3600]))
    return caller | {"context": context_input(rng.choice([[], ["tainted"]]), rng.choice([None, {}]), stopped=False)}


def random_input(rng, policy, principal, tool):
    """Its arguments are valid."""
    choices = {"x": [1, 9, "9", None], "path": ["docs/a.txt", "/srv/DOCS/b", "/etc/c.md"], "body": ["", "long"]}
    arguments = {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.7}
    subject = Subject("tools/call", tool, "up")
    return build_input(policy, random_caller(rng, principal), subject, arguments | {"count": rng.choice([0, 1, 5])})
