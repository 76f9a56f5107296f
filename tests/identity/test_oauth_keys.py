import asyncio

import pytest
from jwt.algorithms import RSAAlgorithm

from callgate.identity import oauth_keys
from callgate.identity.oauth_keys import REFRESH_SECONDS, RETRY_SECONDS, TRUSTED_SECONDS
from callgate.identity.oauth_tokens import ProviderDownError, TokenError
from tests.support.identity_provider import BASE_URL, StandIn, private_key, public_jwk, signed
from tests.support.scripted import Raw

pytestmark = pytest.mark.anyio

DOWN = Raw([], status=502)


@pytest.fixture
async def provider(start_upstream):
    stand_in = StandIn(start_upstream())
    await stand_in.key_set.refresh()
    return stand_in


async def test_callers_with_a_new_key_share_one_fetch(provider):
    provider.keys.append(public_jwk("ec"))
    principals = await asyncio.gather(*(provider.identify(signed("ec", jti=str(number))) for number in range(20)))
    assert {principal.status for principal in principals} == {"active"}
    assert provider.fetches == 2


async def test_unknown_keys_cause_one_fetch_in_a_while(provider):
    for provider.time, fetches in [(0, 2), (RETRY_SECONDS - 1, 2), (RETRY_SECONDS, 3)]:
        for number in range(20):
            with pytest.raises(TokenError):
                await provider.identify(signed("ec", {"kid": str(number)}))
        assert provider.fetches == fetches


async def test_an_open_request_never_waits_for_the_provider(provider):
    with pytest.raises(TokenError):
        await provider.identify(signed("ec"), may_fetch=False)
    assert provider.fetches == 1


@pytest.mark.parametrize("keys", [[], [public_jwk("ec")], [public_jwk("rsa-other", kid="rsa")]])
async def test_a_removed_key_takes_its_remembered_tokens_with_it(provider, keys):
    await provider.identify(signed())
    provider.keys = keys
    await provider.key_set.refresh()
    with pytest.raises(TokenError):
        await provider.identify(signed())


async def test_keys_are_fetched_on_a_schedule_and_sooner_after_a_failure(provider, monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)
        provider.answer = DOWN if len(waits) == 1 else None
        if len(waits) == 3:
            raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):  # noqa: PT012
        patch.setattr(oauth_keys.asyncio, "sleep", sleep)
        await provider.key_set.keep_fresh()
    assert waits == [REFRESH_SECONDS, RETRY_SECONDS, REFRESH_SECONDS]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (DOWN, "HTTP 502"),
        (Raw([], status=302, headers=[("location", "/elsewhere")]), "HTTP 302"),
        (Raw([b"<html>"]), "JSON"),
        (Raw([b'{"keys": [', b" " * 2**21, b"]}"]), "1 MB"),
        (Raw([b"[]"]), "no list"),
    ],
)
async def test_known_keys_serve_for_an_hour_without_the_provider(provider, caplog, answer, cause):
    provider.answer, provider.time = answer, TRUSTED_SECONDS - 1
    with pytest.raises(ProviderDownError):
        await provider.identify(signed("ec"))
    assert (await provider.identify(signed())).status == "active"

    provider.time += RETRY_SECONDS
    for site in ("demo", "nowhere"):
        with pytest.raises(ProviderDownError):
            await provider.identify(signed(aud=f"{BASE_URL}/mcp/{site}"), site)
    assert caplog.text.count(cause) == 1

    provider.answer, provider.time = None, provider.time + RETRY_SECONDS
    assert (await provider.identify(signed())).status == "active"


@pytest.mark.filterwarnings("ignore:The RSA key is 1024 bits")
@pytest.mark.parametrize(
    "entry",
    [
        public_jwk("weak"),
        public_jwk("rsa-other", use="enc"),
        public_jwk("rsa-other", key_ops=["encrypt"]),
        public_jwk("rsa-other", alg="PS256"),
        {**RSAAlgorithm.to_jwk(private_key("rsa-other"), as_dict=True), "kid": "rsa-other"},
        public_jwk("rsa-other", n=5),
        public_jwk("rsa-other", kty=["RSA"]),
        public_jwk("ec", x="AA"),
        public_jwk("ed", crv=None),
    ],
)
async def test_an_unfit_key_signs_nothing_and_spoils_no_other(provider, entry):
    provider.keys += [entry, None, "text"]
    with pytest.raises(TokenError):
        await provider.identify(signed(entry["kid"]))
    assert (await provider.identify(signed())).status == "active"
