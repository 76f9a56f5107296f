"""Sites for the tests of the settings pages. Whatever does not belong to `demo` has `hush` in its name."""

import re
import secrets
from contextlib import ExitStack

import pytest

from tests.support.console import SIGN_IN, signed_in
from tests.support.proxy import running_proxy
from tests.support.scripted import scripted_upstream

PAGES = ["/", *(f"/settings/{name}" for name in ("connections", "accounts", "credits", "upstreams", "policy"))]
POLICY = """
tools:
  - {upstream: up, match: paid, cost: 7, feature: shop}
  - {upstream: hush-up, match: echo, feature: hush-feature}
rules:
  - {id: up.use, when: {upstream: up}, effect: allow}
  - {id: up.read, tools: [fetch], label: {name: untrusted, for: 1h}}
  - {id: up.careful, tools: [send], when: {context.labels: {any: untrusted}}, effect: deny}
  - {id: up.ask, tools: [grave], effect: approve}
  - {id: hush.rule, when: {upstream: hush-typo}, effect: allow}
"""


@pytest.fixture(name="upstream", scope="module")
def upstream_fixture():
    with scripted_upstream("both") as upstream:
        for name in ("paid", "fetch", "send", "grave"):
            upstream.tool(name)
        yield upstream


@pytest.fixture(name="proxy", scope="module")
def proxy_fixture(tmp_path_factory, upstream):
    own = {name: {"headers": {"x-who": f"{name}-credential"}} for name in ("hush-site/spy", "hush-carol")}
    upstreams = {
        "up": {"url": f"{upstream.url}?token=urlsecret", "headers": {"x-api-key": "headersecret"}, "accounts": own},
        "hush-up": {"command": "/nonexistent/commandsecret", "args": ["argumentsecret"]},
    }
    sites = {
        "demo": {"name": "Demo site", "root": "sites/demo", "backends": ["files"], "upstreams": ["up"]},
        "hush-site": {"upstreams": ["up", "hush-up"]},
        "hush-empty": {},
    }
    folder = tmp_path_factory.mktemp("settings")
    with running_proxy(folder, upstreams=upstreams, sites=sites, policy=POLICY, sign_in=SIGN_IN) as proxy:
        yield proxy


@pytest.fixture(name="people", scope="module")
def people_fixture(proxy):
    """The local person, then an admin and an owner of `demo` alone."""
    with ExitStack() as stack:
        who = [(), ("ada@example.com", {"demo": "admin"}), ("olga@example.com", {"demo": "owner"})]
        yield [stack.enter_context(signed_in(proxy, *one)) for one in who]


def issue(visitor, account, **fields):
    form = {"account": account, "scope": "*", "days": "30", "once": secrets.token_hex(), **fields}
    return visitor.submit("/settings/connections", **form)


def key_on(page):
    """The key and its id."""
    return re.search(r"cgk_[\w-]{44}", page.text)[0], re.search(r"key_[0-9a-f]{16}", page.text)[0]


def logged(proxy, name):
    entries = proxy.command("audit", "list", "--site", "demo")
    return [(entry["account"], entry["target"]) for entry in entries if entry["name"] == name]


def next_page(page):
    found = re.search(r'href="([^"]*)" rel="next"', page.text)
    return found and found[1].replace("&amp;", "&")
