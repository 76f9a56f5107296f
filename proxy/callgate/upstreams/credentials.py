"""The credentials that go to an HTTP upstream. They come from the config, never from the caller."""

import asyncio
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from urllib.parse import quote_plus

from pyreqwest.client import Client
from pyreqwest.exceptions import PyreqwestError

from callgate.config.settings import ClientCredentials
from callgate.upstreams.channel import ChannelError
from callgate.wire.jsontext import parse_relayed

_TIMEOUT = timedelta(seconds=10)
_DEFAULT_LIFETIME_SECONDS = 300
_MAX_ANSWER_BYTES = 2**20


class TokenSource:
    """OAuth client credentials (RFC 6749, 4.4). A token is renewed shortly before it runs out, once for all callers."""

    def __init__(self, settings: ClientCredentials, client: Client, on_token: Callable[[str], None]) -> None:
        self._settings, self._client, self._on_token = settings, client, on_token
        self._header = ""
        self._renew_at = 0.0
        self._renewing = asyncio.Lock()

    async def authorization(self) -> str:
        """Raises ChannelError."""
        if time.monotonic() >= self._renew_at:
            async with self._renewing:
                if time.monotonic() >= self._renew_at:
                    await self._renew()
        return self._header

    def discard(self, header: str | None) -> None:
        """The upstream has turned this token down."""
        if header == self._header:
            self._renew_at = 0.0

    async def _renew(self) -> None:
        asked_at, answer = time.monotonic(), await self._ask()
        token, lifetime = answer.get("access_token"), answer.get("expires_in")
        if type(token) is not str or not (token.isascii() and token.isprintable() and token):
            raise ChannelError("got no token from its `oauth.token_url`", may_have_run=False)
        seconds = int(str(lifetime)) if str(lifetime).isdecimal() else _DEFAULT_LIFETIME_SECONDS
        self._on_token(token)
        self._header, self._renew_at = f"Bearer {token}", asked_at + max(seconds * 0.9, seconds - 60)

    async def _ask(self) -> Mapping[str, object]:
        settings = self._settings
        form = {"grant_type": "client_credentials", "scope": settings.scope, **settings.parameters}
        request = self._client.post(settings.token_url).timeout(_TIMEOUT).header("accept", "application/json")
        if settings.authentication == "client_secret_post":
            form |= {"client_id": settings.client_id, "client_secret": settings.client_secret}
        else:
            request = request.basic_auth(quote_plus(settings.client_id), quote_plus(settings.client_secret))
        try:
            async with request.form({key: value for key, value in form.items() if value}).build_streamed() as response:
                if response.status != 200:
                    reason = f"was refused a token (HTTP {response.status}): check its `oauth` settings"
                    raise ChannelError(reason, may_have_run=False)
                answer = parse_relayed(bytes(await response.body_reader.read(_MAX_ANSWER_BYTES) or b""))
        except (PyreqwestError, ValueError):
            raise ChannelError("got no answer from its `oauth.token_url`", may_have_run=False) from None
        return answer if type(answer) is dict else {}
