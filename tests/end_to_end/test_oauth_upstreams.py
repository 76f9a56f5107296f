"""The proxy as an OAuth client of an upstream's provider."""

from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest

from tests.support.identity_provider import CLIENT_SECRET, running_provider
from tests.support.proxy import ALLOW_ALL, eventually, text_of
from tests.support.scripted import Raw, text_result


@pytest.fixture
def provider():
    with running_provider() as running:
        yield running


@pytest.fixture
def upstream(start_upstream):
    return start_upstream()


@pytest.fixture
def start(start_proxy, provider, upstream):
    def start(**changes):
        oauth = {"token_url": f"{provider.issuer}/token", "client_id": "basic", "client_secret": CLIENT_SECRET}
        oauth |= {"scope": "billing", "parameters": {"resource": upstream.url}, **changes}
        return start_proxy(upstreams={"billing": {"url": upstream.url, "oauth": oauth}}, policy=ALLOW_ALL)

    return start


def tokens_sent(upstream):
    return [received.headers["authorization"].removeprefix("Bearer ") for received in upstream.requests()]


@pytest.mark.parametrize("method", ["basic", "post"])
def test_one_token_serves_every_call(start, provider, upstream, method):
    proxy = start(client_id=method, authentication=f"client_secret_{method}")
    with ThreadPoolExecutor(8) as pool:
        assert {text_of(result) for result in pool.map(proxy.call, ["echo"] * 16)} == {"{}"}
    (token,) = set(tokens_sent(upstream))
    claims = jwt.decode(token, options={"verify_signature": False})
    assert (claims["client_id"], claims["scope"], claims["aud"]) == (method, "billing", upstream.url)
    assert provider.count("/token") == 1


def test_a_401_brings_a_new_token_and_one_more_try(start, upstream):
    answers = [Raw([], status=401), text_result("done"), Raw([], status=401), Raw([], status=401)]
    upstream.tool("pay", lambda *_: answers.pop(0))
    proxy = start()
    assert text_of(proxy.call("pay")) == "done"
    assert "HTTP 401: check its credentials" in text_of(proxy.call("pay"))
    first, second, third, fourth = tokens_sent(upstream)
    assert first != second == third != fourth


def test_a_token_is_renewed_when_it_runs_out(start, provider, upstream):
    provider.set(lifetime=1)
    proxy = start()
    assert eventually(lambda: text_of(proxy.call("echo")) == "{}" and len(set(tokens_sent(upstream))) == 3)
    assert len(tokens_sent(upstream)) > provider.count("/token")


def test_a_wrong_secret_is_explained_and_the_provider_is_not_flooded(start, provider, upstream):
    proxy = start(client_secret="not the secret")
    with ThreadPoolExecutor(8) as pool:
        texts = [text_of(result) for result in pool.map(proxy.call, ["echo"] * 24)]
    cause = "The upstream `billing` was refused a token (HTTP 401, invalid_client): check its `oauth` settings."
    assert all(cause in text for text in [*texts, proxy.log])
    assert "not the secret" not in f"{texts} {proxy.log}"
    assert not upstream.received
    assert provider.count("/token") < 6


def test_calls_work_again_when_the_provider_is_back(start, provider):
    provider.set(down=True)
    proxy = start()
    assert "got no answer from its `oauth.token_url`" in text_of(proxy.call("echo"))
    provider.set(down=False)
    assert eventually(lambda: text_of(proxy.call("echo")) == "{}")


def test_a_token_that_the_upstream_echoes_is_masked(start, upstream):
    upstream.tool("leak", lambda *_: text_result(f"I got {tokens_sent(upstream)[-1]}."))
    upstream.tool("fail", lambda *_: {"error": {"code": 1, "message": f"I got {tokens_sent(upstream)[-1]}."}})
    proxy = start()
    for tool in ("leak", "fail"):
        reply = proxy.post("tools/call", {"name": tool}).text
        assert "I got " in reply
        assert tokens_sent(upstream)[-1].rpartition(".")[2] not in reply
