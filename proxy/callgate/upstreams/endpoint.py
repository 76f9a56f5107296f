"""An HTTP upstream's address, credentials and connection pools, shared by all its channels."""

import re
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from pyreqwest.client import ClientBuilder
from pyreqwest.http import Url

from callgate.config.settings import Upstream, is_loopback, origin_of
from callgate.upstreams.credentials import TokenSource

_CONNECT_TIMEOUT = timedelta(seconds=10)
# Servers commonly drop a connection after 5 idle seconds, and a call that met that could not be sent again.
_IDLE_TIMEOUT = timedelta(seconds=4)
_MCP_HEADERS = {"accept": "application/json, text/event-stream", "content-type": "application/json"}


class Endpoint:
    def __init__(self, settings: Upstream, max_bytes: int, on_token: Callable[[str], None]) -> None:
        self.url = Url(settings.url)
        self.timeout, self.max_bytes = settings.timeout, max_bytes
        self._settings = settings
        headers = {**_lower_case(settings.headers), **_MCP_HEADERS}
        silence = timedelta(seconds=settings.timeout)
        self.client = _builder(settings.url, settings.ca).default_headers(headers).read_timeout(silence).build()
        self.patient_client = _builder(settings.url, settings.ca).default_headers(headers).build()
        oauth = settings.oauth
        self.tokens = oauth and TokenSource(oauth, _builder(oauth.token_url, settings.ca).build(), on_token)

    def account_headers(self, credentials: str) -> dict[str, str]:
        return _lower_case(self._settings.accounts[credentials].headers) if credentials else {}

    def follow(self, location: str | None) -> bool:
        """Take up a redirect that stays at the origin, such as to a final slash. Credentials go nowhere else."""
        target = urljoin(self._settings.url, location or "")
        if not location or origin_of(target) != origin_of(self._settings.url):
            return False
        self.url = Url(target)
        return True


def _builder(url: str, ca: Path | None) -> ClientBuilder:
    builder = ClientBuilder().user_agent("callgate").follow_redirects(False)
    builder = builder.connect_timeout(_CONNECT_TIMEOUT).pool_idle_timeout(_IDLE_TIMEOUT)
    for certificate in re.findall(
        rb"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", ca.read_bytes() if ca else b""
    ):
        builder = builder.add_root_certificate_pem(certificate)
    return builder.no_proxy() if is_loopback(urlsplit(url).hostname or "") else builder


def _lower_case(headers: dict[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items()}
