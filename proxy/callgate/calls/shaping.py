"""The last stage before a client sees anything: the proxy's own secrets are masked, and so is what policy asks for."""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from itertools import chain

from callgate.calls.redaction import MASK, Redaction, redact, rewrite_texts
from callgate.calls.refusal import RefusalError
from callgate.state.masking import ADDRESS_PREFIX, KEY_PREFIX, mask_keys
from callgate.wire.errors import RpcError
from callgate.wire.jsonrpc import Json
from callgate.wire.jsontext import dump

_TOKENS_KEPT = 4  # of each upstream: one that was replaced may not have run out yet
# A blob is in base64, where anything may be.
_MAY_HIDE_A_SECRET = (KEY_PREFIX.encode(), ADDRESS_PREFIX.encode(), b'"blob"')


class Shaper:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._configured = list(secrets)
        self._tokens: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_TOKENS_KEPT))
        self._prepare()

    def add_token(self, upstream: str, token: str) -> None:
        """A secret that the proxy was handed while running."""
        self._tokens[upstream].append(token)
        self._prepare()

    def mask_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return mask_keys(text)

    async def shape(self, message: Json, redactions: Collection[Redaction]) -> Json:
        # One look at the text spares nearly every message the walk.
        content = dump(message)
        for sign in self._signs:
            if sign in content:
                message = rewrite_texts(message, self.mask_secrets)
                break
        return redact(message, redactions) if redactions else message

    async def shape_error(self, error: BaseException, redactions: Collection[Redaction]) -> None:
        if isinstance(error, RpcError):
            shaped = await self.shape({"message": error.message, "data": error.data}, redactions)
            error.message, error.data = shaped["message"], shaped["data"]
        elif isinstance(error, RefusalError):
            error.text = (await self.shape({"text": error.text}, redactions))["text"]

    def _prepare(self) -> None:
        self._secrets = sorted({*self._configured, *chain(*self._tokens.values())}, key=len, reverse=True)
        self._signs = (*_MAY_HIDE_A_SECRET, *map(_plainest_part, self._secrets))


def _plainest_part(secret: str) -> bytes:
    """The longest run that no writer of JSON escapes, so that it shows in JSON within JSON too."""
    return max(re.findall(rb"[A-Za-z0-9_.-]+", secret.encode()), key=len, default=b"")
