"""Who gets in, and what happens to their open requests when that changes."""

import threading

import pytest

from tests.support.proxy import ALLOW_ALL, MODERN, eventually, messages_of, receipt, running_proxy
from tests.support.scripted import scripted_upstream

LISTEN = {"notifications": {"toolsListChanged": True}}
NO_KEY = {"authorization": None}


@pytest.fixture(scope="module")
def upstream():
    with scripted_upstream() as script:
        yield script


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, upstream):
    options = {
        "upstreams": {"billing": {"url": upstream.url}},
        "policy": ALLOW_ALL + "\norigins: [https://App.example.com:443/]",
        "sites": {"other": {"name": "Secret name", "upstreams": ["billing"]}},
    }
    with running_proxy(tmp_path_factory.mktemp("proxy"), **options) as proxy:
        yield proxy


def code_of(response):
    return response.status_code, response.json()["error"]["data"]["code"]


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (NO_KEY, (401, "KEY_MISSING")),
        ({"authorization": "Basic YTpi"}, (401, "KEY_MISSING")),
        ({"authorization": "Bearer cgk_" + "a" * 44}, (401, "KEY_REVOKED_OR_INVALID")),
        ({"origin": "https://evil.example"}, (403, "ORIGIN_NOT_ALLOWED")),
        ({"origin": "https://app.example.com.evil.example"}, (403, "ORIGIN_NOT_ALLOWED")),
        ({"origin": "http://app.example.com"}, (403, "ORIGIN_NOT_ALLOWED")),
        ({"origin": "null"}, (403, "ORIGIN_NOT_ALLOWED")),
        ({"origin": ""}, (403, "ORIGIN_NOT_ALLOWED")),
        ({"host": "rebound.example"}, (403, "HOST_NOT_ALLOWED")),
        ({"host": "127.0.0.1:1"}, (403, "HOST_NOT_ALLOWED")),
    ],
)
def test_a_stranger_is_turned_away_and_causes_no_upstream_traffic(proxy, upstream, headers, expected):
    before = len(upstream.received)
    response = proxy.post("tools/call", {"name": "echo"}, headers=headers)
    assert code_of(response) == expected
    assert ("www-authenticate" in response.headers) == (response.status_code == 401)
    assert "access-control-allow-origin" not in response.headers
    assert len(upstream.received) == before


def test_a_second_origin_header_is_not_overlooked(proxy):
    request = proxy.request("tools/list", headers={"origin": "https://evil.example"})
    request.headers = type(request.headers)([*request.headers.multi_items(), ("origin", proxy.base_url)])
    assert proxy.http.send(request).status_code == 403


def test_the_proxys_own_origin_and_a_listed_one_pass_and_a_browser_may_read_the_reply(proxy):
    for origin in [proxy.base_url, proxy.base_url.replace("127.0.0.1", "localhost"), "https://app.example.com"]:
        response = proxy.post("tools/list", headers={"origin": origin})
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, origin)


def test_only_an_allowed_origin_passes_a_preflight(proxy):
    asked = {"access-control-request-method": "POST", "access-control-request-headers": "authorization, mcp-name"}
    allowed = proxy.http.options(proxy.url, headers={"origin": "https://app.example.com", **asked})
    assert (allowed.status_code, allowed.headers["access-control-allow-headers"]) == (204, "authorization, mcp-name")
    assert proxy.http.options(proxy.url, headers={"origin": "https://evil.example", **asked}).status_code == 403


def test_a_key_is_for_one_site(proxy):
    assert code_of(proxy.post("tools/list", url=f"{proxy.base_url}/mcp/other")) == (401, "KEY_REVOKED_OR_INVALID")


def test_a_wrong_address_says_nothing_of_the_site(proxy):
    key = proxy.address().rpartition("/")[2]
    answers = [
        proxy.post("tools/list", url=f"{proxy.base_url}/mcp/{path}", headers=NO_KEY)
        for path in [f"other/{key}", f"nowhere/{key}", "other/" + "a" * 48, "other/short", f"demo/{key}/more"]
    ]
    assert code_of(answers[0]) == (401, "MCP_ADDRESS_REVOKED_OR_INVALID")
    assert len({answer.text for answer in answers}) == 1
    assert "Secret" not in answers[0].text


def test_scopes_decide_what_is_listed_and_what_can_be_called(proxy):
    reader, accountant = proxy.issue_key("reader", ["files:read"]), proxy.issue_key("accountant", ["billing"])
    assert sorted(proxy.tool_names(key=reader)) == ["get_media_link", "list_files", "read_asset", "read_file"]
    assert proxy.tool_names(key=accountant) == ["echo"]
    assert not proxy.call("list_files", key=reader).get("isError")
    for key, tool, arguments in [
        (reader, "echo", {}),
        (reader, "make_directory", {"path": "a"}),
        (accountant, "list_files", {}),
    ]:
        assert receipt(proxy.call(tool, arguments, key=key))["rule"] == "baseline.scope"


def test_a_hidden_tool_gives_away_nothing_of_its_schema(proxy):
    result = proxy.call("write_file", {}, key=proxy.issue_key("reader", ["files:read"]))
    assert receipt(result)["rule"] == "baseline.scope"
    assert "content" not in result["content"][0]["text"]


def test_revoking_a_key_holds_at_once_and_ends_its_streams_and_calls(proxy, upstream):
    issued = proxy.command("keys", "issue", "--site", "demo", "--account", "leaver", "--scope", "*", "--execute")
    released, replies = threading.Event(), []
    upstream.tool("wait", lambda *_: released.wait(20) and {"content": []})
    eventually(lambda: "wait" in proxy.tool_names())
    caller = threading.Thread(
        target=lambda: replies.append(proxy.post("tools/call", {"name": "wait"}, key=issued["key"]))
    )
    caller.start()
    eventually(lambda: any(one.message["params"]["name"] == "wait" for one in upstream.requests()))
    session = proxy.session(key=issued["key"])
    with proxy.stream("subscriptions/listen", LISTEN, key=issued["key"]) as modern, session.open("GET") as legacy:
        assert next(modern)["method"] == "notifications/subscriptions/acknowledged"
        proxy.command("keys", "revoke", issued["id"], "--execute")
        assert code_of(proxy.post("tools/list", key=issued["key"])) == (401, "KEY_REVOKED_OR_INVALID")
        assert [message["error"]["data"]["code"] for message in modern] == ["KEY_REVOKED_OR_INVALID"]
        assert list(messages_of(legacy)) == []
    caller.join(10)
    released.set()
    assert code_of(replies[0]) == (401, "KEY_REVOKED_OR_INVALID")
    assert "already under way" in replies[0].json()["error"]["message"]


@pytest.mark.parametrize(
    "change", [["address", "reissue", "--account", "boss"], ["accounts", "add", "boss", "--role", "member"]]
)
def test_reissue_and_demotion_end_an_address_and_its_streams(proxy, change):
    proxy.command("accounts", "add", "boss", "--site", "demo", "--role", "owner", "--execute")
    options = {"url": proxy.address("boss"), "headers": NO_KEY}
    with proxy.stream("subscriptions/listen", LISTEN, **options) as stream:
        next(stream)
        proxy.command(*change, "--site", "demo", "--execute")
        assert code_of(proxy.post("tools/list", **options)) == (401, "MCP_ADDRESS_REVOKED_OR_INVALID")
        assert [message["error"]["data"]["code"] for message in stream] == ["MCP_ADDRESS_REVOKED_OR_INVALID"]


def test_a_change_of_role_ends_a_stream_that_was_opened_under_the_old_one(proxy):
    with proxy.stream("subscriptions/listen", LISTEN, key=proxy.issue_key("riser")) as stream:
        next(stream)
        proxy.command("accounts", "add", "riser", "--site", "demo", "--role", "approver", "--execute")
        assert [message["error"]["data"]["code"] for message in stream] == ["RIGHTS_CHANGED"]


def test_rules_see_headers_but_no_credentials(start_proxy):
    proxy = start_proxy()
    rule = 'deny contains {"id": "shown", "message": concat(" ", sort(object.keys(input.http.headers)))}'
    proxy.edit_policy(f"package callgate.shown\n\n{rule}\n", "shown.rego")
    shown = proxy.call("list_files", headers={"cookie": "a", "x-api-key": "a", "x-team": "a"})["content"][0]["text"]
    assert [name in shown for name in ("x-team", "cookie", "x-api-key", "authorization")] == [True, False, False, False]


def test_a_session_belongs_to_the_key_that_opened_it(proxy):
    session = proxy.session()
    for other_key in [proxy.issue_key("someone"), proxy.issue_key("agent")]:
        assert session.send(session.message("tools/list"), authorization=f"Bearer {other_key}").status_code == 404
    assert session.post("tools/list").status_code == 200


def test_no_credential_or_client_address_reaches_an_upstream_or_a_log(proxy, upstream):
    address = proxy.address()
    spoofed = {"X-Forwarded-For": "10.0.0.1", "FORWARDED": "for=10.0.0.1", "x-real-ip": "10.0.0.1", "Cookie": "a=b"}
    proxy.call("echo", headers=spoofed)
    proxy.call("echo", url=address, headers=NO_KEY)
    proxy.call("read_file", {"path": f"../{proxy.key}"})
    for received in upstream.requests()[-2:]:
        assert {"authorization", *map(str.lower, spoofed)}.isdisjoint(received.headers)
        assert (received.headers["host"], received.headers["mcp-protocol-version"]) == (
            upstream.url.split("/")[2],
            MODERN,
        )
    stored = b"".join(path.read_bytes() for path in (proxy.folder / ".callgate").rglob("*") if path.is_file())
    for secret in (proxy.key, address.rpartition("/")[2]):
        assert secret not in proxy.log + repr(upstream.received)
        assert secret.encode() not in stored


def test_behind_a_public_url_its_host_is_the_proxys_own(start_proxy):
    proxy = start_proxy(public_url="https://mcp.example.com")
    assert proxy.public_url == "https://mcp.example.com"
    assert proxy.post("tools/list", headers={"host": "mcp.example.com", "origin": "https://mcp.example.com"}).is_success
    assert proxy.post("tools/list", headers={"host": "example.com"}).status_code == 403


def test_a_slow_body_does_not_outwait_a_policy_edit(start_proxy):
    proxy = start_proxy()
    request = proxy.request("tools/call", {"name": "list_files"})

    def slowly():
        yield request.content[:-1]
        proxy.edit_policy("rules: [{id: no-more, tools: [list_files], effect: deny}]")
        yield request.content[-1:]

    [reply] = messages_of(proxy.http.post(request.url, headers=request.headers, content=slowly()))
    assert receipt(reply["result"])["rule"] == "no-more"
