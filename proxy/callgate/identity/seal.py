"""The form that keys and addresses share: a prefix, then a body and its MAC in 44 URL-safe characters.

The MAC covers the site, so junk and another site's keys are known for what they are without a look at the database.
"""

import hmac
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode

from callgate.state.store import Store

CREDENTIAL_LENGTH = 48
_SEALED_BYTES = 33


class Seal:
    def __init__(self, store: Store, prefix: str, body_bytes: int) -> None:
        self._secret = store.secret(f"seal {prefix}")
        self._prefix = prefix
        self._body_bytes = body_bytes
        self._form = re.compile(prefix + "([A-Za-z0-9_-]{44})")

    def make(self, site: str, body: bytes) -> str:
        mac = hmac.digest(self._secret, body + site.encode(), "sha256")
        return self._prefix + urlsafe_b64encode((body + mac)[:_SEALED_BYTES]).decode()

    def open(self, site: str, credential: str) -> bytes | None:
        """The body, if this deployment made the credential for this site."""
        match = self._form.fullmatch(credential)
        if match is None or not site.isascii():
            return None
        body = urlsafe_b64decode(match[1])[: self._body_bytes]
        return body if hmac.compare_digest(self.make(site, body), credential) else None
