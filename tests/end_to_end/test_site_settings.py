"""The control secret-settings."""

import pytest

from tests.support.console import words_of
from tests.support.gated import every_way
from tests.support.site_programs import data_of, shop_with

SECRET = "sk-9f8Qz-not-for-records"
POLICY = """
rules:
  - {id: held, tools: [update_settings], when: {principal.account: held}, effect: approve}
  - {id: proposed, tools: [update_settings], when: {principal.account: proposer}, effect: propose}
  - {id: once, tools: [update_settings], when: {principal.account: once}, idempotency: required}
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    other = {"other": {"backends": ["settings"]}}
    with shop_with(tmp_path_factory.mktemp("settings"), {"backends": ["settings"]}, POLICY, other) as opened:
        yield opened
        assert SECRET.encode() not in opened.stored_bytes()
        assert SECRET not in str(opened.proxy.command("audit", "list"))


@pytest.fixture
def agent(shop, request):
    shop.sql("DELETE FROM site_settings")
    return shop.agent(way=getattr(request, "param", ""))


def stored(agent):
    found = data_of(agent("get_settings"))
    return found["values"], found["secrets"]


@every_way
def test_a_secret_is_only_ever_named(shop, agent):
    reply = agent("update_settings", values={"TITLE": "가게", "SIZE": 3, "DEBUG": True}, secrets={"MAILER": SECRET})
    assert data_of(reply) == {"values": ["DEBUG", "SIZE", "TITLE"], "secrets": ["MAILER"], "removed": []}
    assert stored(agent) == ({"DEBUG": "true", "SIZE": "3", "TITLE": "가게"}, ["MAILER"])
    assert stored(shop.agent(site="other")) == ({}, [])


def test_a_secret_stays_one_and_so_does_what_looks_like_one(agent):
    agent("update_settings", secrets={"MAILER": "first"})
    agent("update_settings", values={"MAILER": SECRET, "STRIPE_KEY": SECRET, "DB": f"postgres://app:{SECRET}@db/shop"})
    assert stored(agent) == ({}, ["DB", "MAILER", "STRIPE_KEY"])


def test_a_removal_waits_for_a_person_and_is_of_what_they_saw(shop, agent):
    agent("update_settings", values={"A": "1"}, secrets={"B": SECRET})
    shop.approved(agent, "update_settings", remove=["A", "B"])
    agent("update_settings", secrets={"B": "another"})
    assert agent("update_settings", remove=["A", "B"]).outcome == "APPROVAL_REQUIRED"
    shop.approved(agent, "update_settings", remove=["A", "B"])
    agent("update_settings", values={"C": "unrelated"})
    assert data_of(agent("update_settings", remove=["A", "B"]))["removed"] == ["A", "B"]
    assert stored(agent) == ({"C": "unrelated"}, [])


@pytest.mark.parametrize(("account", "decision"), [("held", "approve"), ("proposer", "apply")])
def test_the_person_who_decides_is_shown_no_secret(shop, agent, account, decision):
    agent("update_settings", secrets={"OLD": SECRET, "KEPT": SECRET})
    asker = shop.agent(account)
    arguments = {"values": {"TITLE": "Bakery", "OLD": SECRET, "API_TOKEN": SECRET}, "secrets": {"NEW": SECRET}}
    asked = asker("update_settings", **arguments)
    pages = [shop.admin.get(asked.page), shop.admin.get(f"{asked.page}/call"), shop.decide(asked, decision)]
    assert all(word in words_of(page) for page in pages[:2] for word in ("Bakery", "API_TOKEN", "NEW", "not shown"))
    assert not [page.url for page in pages if SECRET in page.text]
    assert SECRET.encode() not in shop.stored_bytes()
    assert asker("update_settings", **arguments).outcome == ("ok" if decision == "approve" else "replayed")
    assert stored(agent) == ({"TITLE": "Bakery"}, ["API_TOKEN", "KEPT", "NEW", "OLD"])


def test_a_repeat_is_answered_without_the_secret(shop, agent):
    once = shop.agent("once")
    replies = [once("update_settings", secrets={"A": SECRET}, idempotencyKey="first") for _ in range(2)]
    assert [(reply.outcome, SECRET in reply.text) for reply in replies] == [("ok", False), ("replayed", False)]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ({"secrets": f"A={SECRET}"}, "INVALID_ARGUMENTS", "arguments.secrets"),
        ({"values": {"A": [SECRET]}}, "INVALID_ARGUMENTS", "arguments.values"),
        ({"secrets": {f"A={SECRET}": "x"}}, "INVALID_NAME", "letters, digits"),
        ({"secrets": {"A\n": SECRET}}, "INVALID_NAME", "letters, digits"),
        ({"values": {"A": "x"}, "secrets": {"A": SECRET}}, "INVALID_NAME", "more than one"),
        ({"values": {"FINE": "x", "LD_PRELOAD": "/site/x.so"}}, "RESERVED_NAME", "LD_PRELOAD"),
        ({"secrets": {"PATH": SECRET}}, "RESERVED_NAME", "PATH"),
        ({"secrets": {"A": f"{SECRET}\0"}}, "INVALID_VALUE", "NUL"),
        ({"secrets": {"A": SECRET * 2000}}, "INVALID_VALUE", "32,768"),
        ({"secrets": {"A": "[REDACTED]"}}, "INVALID_VALUE", "mask"),
        ({"values": {f"A{n}": "" for n in range(501)}}, "TOO_MANY_SETTINGS", "500"),
        ({"values": {f"A{n}": "x" * 32_000 for n in range(9)}}, "TOO_MANY_SETTINGS", "262,144"),
        ({"values": {"FINE": "x"}, "remove": ["MISSING"]}, "NOT_FOUND", "MISSING"),
        ({}, "INVALID_ARGUMENTS", "nothing to change"),
    ],
)
def test_bad_input_changes_nothing_and_quotes_no_secret(agent, arguments, code, words):
    reply = agent("update_settings", **arguments)
    assert (reply.outcome, words in reply.text, SECRET in reply.text) == (code, True, False), reply.text
    assert stored(agent) == ({}, [])


def test_updates_from_two_processes_lose_nothing(shop, agent):
    agents = [agent, agent.at(shop.twin)]
    list(shop.threads.map(lambda n: agents[n % 2]("update_settings", values={f"A{n}": n}), range(20)))
    assert stored(agent)[0] == {f"A{n}": str(n) for n in range(20)}
