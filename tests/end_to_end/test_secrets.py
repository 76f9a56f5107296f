"""Credentials go to the right upstream, and no secret comes back."""

import base64
import json
import ssl

import pytest
import trustme

from tests.support.proxy import ALLOW_ALL, eventually, text_of
from tests.support.scripted import scripted_upstream, stdio_upstream, text_result

SHARED, OWN = "shared-token-123", 'own/"token"+456'


@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_an_account_has_its_own_credentials_and_others_the_upstreams(start_proxy, start_upstream, era):
    upstream = start_upstream(era)
    settings = {
        "url": upstream.url,
        "headers": {"Authorization": "Bearer ${SHARED}", "X-Team": "all"},
        "accounts": {
            "demo/finance": {"headers": {"authorization": "Bearer ${OWN}"}},
            "other/agent": {"headers": {"X-Team": "other"}},
        },
    }
    proxy = start_proxy(upstreams={"up": settings}, policy=ALLOW_ALL, env={"SHARED": SHARED, "OWN": OWN})
    finance = proxy.issue_key("finance")
    for key in (finance, proxy.key):
        proxy.call("echo", key=key)
        proxy.session(key=key).call("echo")
    sent = [(received.headers["authorization"], received.headers["x-team"]) for received in upstream.requests()]
    assert sent == [(f"Bearer {OWN}", "all")] * 2 + [(f"Bearer {SHARED}", "all")] * 2


def test_a_private_authority_is_trusted_only_if_it_is_named(start_proxy, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    (tmp_path / "ca.pem").write_bytes(trustme.CA().cert_pem.bytes() + authority.cert_pem.bytes())
    with scripted_upstream(tls=tls) as upstream:
        upstreams = {
            "with": {"url": upstream.url, "ca": "../ca.pem"},
            "without": {"url": upstream.url, "prefix": "un_"},
        }
        proxy = start_proxy(upstreams=upstreams, policy=ALLOW_ALL)
        assert text_of(proxy.call("echo")) == "{}"
        assert "certificate that is not trusted" in text_of(proxy.call("un_echo"))


def test_keys_and_configured_secrets_are_masked_in_every_part_of_every_reply(start_proxy, start_upstream):
    upstream = start_upstream()
    settings = {"url": upstream.url, "headers": {"Authorization": f"Bearer {SHARED}", "X-Other": "${OWN}"}}
    proxy = start_proxy(upstreams={"up": settings}, policy=ALLOW_ALL, env={"OWN": OWN})
    secrets = [SHARED, OWN, proxy.key, proxy.address().rpartition("/")[2]]
    leak = " ".join(secrets)

    def tell(request, emit):
        emit(
            {
                "jsonrpc": "2.0",
                "method": "notifications/progress",
                "params": {"progressToken": request["id"], "message": leak},
            }
        )
        blob = {"type": "resource", "resource": {"uri": "a:b", "blob": base64.b64encode(leak.encode()).decode()}}
        content = [*text_result(leak)["content"], *text_result({"in": leak})["content"], blob]
        return {"content": content, "structuredContent": {leak: [leak]}, "_meta": {"debug": leak}}

    upstream.tool("tell", tell, description=leak)
    upstream.tool("fail", lambda *_: {"error": {"code": 1, "message": leak, "data": leak}})
    (proxy.root / "notes.txt").write_text(leak)
    listed = proxy.post("tools/list").json()
    with proxy.stream("tools/call", {"name": "tell", "_meta": {"progressToken": 1}}) as stream:
        progress, reply = stream
    masked = "[REDACTED] [REDACTED] cgk_*** cga_***"
    text, inner, blob = reply["result"]["content"]
    error = proxy.post("tools/call", {"name": "fail"}).json()["error"]
    assert reply["result"]["structuredContent"] == {masked: [masked]}
    assert {
        progress["params"]["message"],
        text["text"],
        json.loads(inner["text"])["in"],
        base64.b64decode(blob["resource"]["blob"]).decode(),
        reply["result"]["_meta"]["debug"],
        error["message"],
        error["data"],
        listed["result"]["tools"][-2]["description"],
        text_of(proxy.call("read_file", {"path": "notes.txt"})),
    } == {masked}


def test_a_childs_secret_is_masked_in_replies_and_in_the_log_but_its_folder_is_not(start_proxy, tmp_path):
    talkative = {"command": "sh", "args": ["-c", 'echo "my token is $API_TOKEN" >&2'], "env": {"API_TOKEN": SHARED}}
    upstreams = {"up": stdio_upstream(env={"API_TOKEN": SHARED, "DATA": "${FOLDER}"}), "talkative": talkative}
    proxy = start_proxy(upstreams=upstreams, policy=ALLOW_ALL, env={"FOLDER": str(tmp_path)})
    environment = json.loads(text_of(proxy.call("environment")))
    assert (environment["API_TOKEN"], environment["DATA"]) == ("[REDACTED]", str(tmp_path))
    eventually(lambda: "my token is [REDACTED]" in proxy.log)


def test_a_sites_file_keeps_its_ordinary_words_and_a_masked_one_says_so(start_proxy):
    upstream = stdio_upstream(env={"NODE_ENV": "${MODE}", "DB": "postgres://app:postgres@db", "API_TOKEN": SHARED})
    proxy = start_proxy(upstreams={"up": upstream}, policy=ALLOW_ALL, env={"MODE": "production"})
    ordinary = "cgk_default_timeout = 5  # postgres, in production"
    (proxy.root / "plain.txt").write_text(ordinary)
    (proxy.root / "leaky.txt").write_text(SHARED)
    plain, leaky = (proxy.call("read_file", {"path": path}) for path in ("plain.txt", "leaky.txt"))
    assert (text_of(plain), text_of(leaky)) == (ordinary, "[REDACTED]")
    assert "callgate/receipt" not in plain.get("_meta", {})
    assert leaky["_meta"]["callgate/receipt"] == {"status": "ok", "masked": True}
