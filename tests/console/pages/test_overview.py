import re

from tests.support.console import signed_in, words_of
from tests.support.proxy import eventually
from tests.support.settings_pages import PAGES, issue, logged, people_fixture, proxy_fixture, upstream_fixture  # noqa: F401


def address_on(page):
    found = re.search(r"http://[^<\s]*/cga_[\w-]+", page.text)
    return found and found[0]


def test_the_address_is_ones_own_and_is_sent_only_when_asked_for(proxy, people):
    owner = people[2]
    assert "cga_" not in owner.get("/").text
    page = owner.get("/", params={"show": "address", "account": "admin"})
    assert address_on(page) == proxy.address("olga@example.com")
    assert re.search(r"until \S+ 00:00 KST.*Keep it out of code.*\$\{CALLGATE_ADDRESS}", words_of(page))


def test_every_page_opens_on_a_site_that_has_nothing_yet(people):
    pages = [people[0].get(path, params={"site": "hush-empty"}) for path in PAGES]
    assert [page.status_code for page in pages] == [200] * len(PAGES)
    assert ("no tools yet" in pages[0].text, "No keys yet" in pages[1].text) == (True, True)


def test_reissuing_asks_first(proxy, people):
    owner, before = people[2], proxy.address("olga@example.com")
    assert "Reissue your address?" in words_of(owner.submit("/address/reissue"))
    assert proxy.address("olga@example.com") == before
    assert address_on(owner.submit("/address/reissue", confirmed="yes")) == proxy.address("olga@example.com") != before
    assert logged(proxy, "address reissue") == [("olga@example.com", "olga@example.com")]


def test_the_local_person_is_offered_an_account(people):
    local, admin, _ = people
    assert "Create the account" in words_of(local.get("/", params={"site": "hush-site", "show": "address"}))
    local.submit("/address/account", site="hush-site")
    assert "/mcp/hush-site/" in address_on(local.get("/", params={"site": "hush-site", "show": "address"}))
    assert admin.submit("/address/account").status_code == 404


def test_a_waiting_call_needs_attention_and_an_approver_goes_to_the_inbox(proxy, people):
    assert "Nothing needs attention" in people[2].get("/").text
    proxy.call("grave")
    assert "1 call waits for a person's decision. Open the inbox" in words_of(people[2].get("/"))
    with signed_in(proxy, "bob@example.com", {"demo": "approver"}) as bob:
        assert bob.get("/").url.path == "/inbox"


def test_a_broken_policy_is_explained_only_to_an_admin_of_every_site(proxy, people):
    local, *of_one_site = people
    issue(local, "hush-agent", site="hush-site")
    local.submit("/settings/credits", site="hush-site", account="hush-agent", amount="5", once="1")
    broken = proxy.folder / "policies/hush.yaml"
    broken.write_text("rules:\n  - {id: hush.broken, efect: allow}\n")
    eventually(lambda: "does not load" in local.get("/").text)
    words = words_of(local.get("/settings/policy"))
    assert re.search(r" policies/hush.yaml:2:\d+ Unknown field efect\. Did you mean effect\?", words)
    assert re.search(r" policies/extra.yaml:10:\d+ The config has no upstream hush-typo", words)
    for visitor in of_one_site:
        assert re.search(f"does not load.*Version {proxy.policy_version()}", words_of(visitor.get("/settings/policy")))
        assert [path for path in PAGES if "hush" in visitor.get(path).text] == []
    broken.unlink()
    eventually(lambda: "up to date" in local.get("/settings/policy").text)


def test_an_upstream_that_no_rule_allows_comes_with_a_rule_that_would(proxy, people):
    proxy.edit_policy("rules: []")
    assert "No rule allows any tool of up" in words_of(people[2].get("/"))
    proxy.edit_policy(re.search(r'(?s)<pre class="code">(.*?)</pre>', people[2].get("/settings/upstreams").text)[1])
    assert ("echo" in proxy.tool_names(), "No rule allows" in people[2].get("/").text) == (True, False)
