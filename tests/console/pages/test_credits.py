import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from callgate.state.credits import grant
from tests.support.console import words_of
from tests.support.proxy import receipt
from tests.support.settings_pages import logged, next_page, people_fixture, proxy_fixture, upstream_fixture  # noqa: F401
from tests.support.state import open_store

PATH = "/settings/credits"


def send(visitor, account, amount, **fields):
    return visitor.submit(PATH, account=account, amount=amount, **{"once": secrets.token_hex(), **fields})


def available(proxy, account):
    return proxy.command("credits", "show", "--site", "demo", "--account", account)[0]["available"]


def test_credits_are_granted_spent_and_taken_back(proxy, people):
    _, admin, owner = people
    key = proxy.issue_key("buyer")
    proxy.edit_policy("# nothing\n", name="limits.yaml")  # the starter policy would ask a person before each purchase
    assert "Granted 1,000 credits to buyer" in words_of(send(admin, "buyer", "1,000"))
    assert receipt(proxy.call("paid", key=key))["charged"] == 7
    assert "which makes 900 available" in words_of(send(admin, "buyer", "93", action="take"))
    words = words_of(owner.get(PATH, params={"of": "buyer"}))
    assert ("buyer 900 0 7" in words, "taken back ada@example.com" in words, "spent paid" in words) == (True,) * 3
    assert ("ada@example.com", "93 back from buyer") in logged(proxy, "credits grant")


def test_a_form_that_is_sent_many_times_at_once_grants_once(proxy, people):
    proxy.issue_key("lucky")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: send(people[1], "lucky", "5", once="the same"), range(4)))
    assert "counted once" in words_of(send(people[1], "lucky", "5", once="the same"))
    assert available(proxy, "lucky") == 5


@pytest.mark.parametrize(
    ("account", "amount", "fields", "says"),
    [
        ("agnet", "5", {}, "Did you mean agent?"),
        ("agent", "-5", {}, "not a number of credits"),
        ("agent", "5", {"action": "take"}, "only 0 credits"),
        ("agent", "5", {"once": ""}, "Reload its page"),
    ],
)
def test_a_mistake_moves_nothing(proxy, people, account, amount, fields, says):
    page = send(people[1], account, amount, **fields)
    assert (page.status_code, says in words_of(page)) == (400, True)
    assert available(proxy, "agent") == 0


def test_an_owner_may_look_but_not_grant(proxy, people):
    assert send(people[2], "olga@example.com", "5").status_code == 403
    assert ("Take back" in people[2].get(PATH).text, available(proxy, "olga@example.com")) == (False, 0)


def test_the_ledger_is_paged_and_a_callers_name_stays_text(proxy, people):
    name = "oauth:<i>\u202e"
    with closing(open_store(proxy.folder / ".callgate")) as store, store.write() as connection:
        for _ in range(60):
            grant(connection, "demo", name, 1, "someone", 0)
    first = people[2].get(PATH, params={"of": name})
    assert [page.text.count("someone") for page in (first, people[2].get(next_page(first)))] == [50, 10]
    assert "oauth:<i> U+202E" in words_of(first)
    assert people[2].get(PATH, params={"before": "1e9"}).status_code == 400
