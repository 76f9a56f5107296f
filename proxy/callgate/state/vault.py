"""Encrypts what must be kept for a while, and must not be read from a copy of the database."""

import os
from typing import Any

from callgate.state.store import StateError, Store
from callgate.wire.jsontext import dump, parse_relayed

_NONCE_BYTES = 12


class Vault:
    """`place` names the row, so that a value moved to another does not open."""

    def __init__(self, store: Store, purpose: str) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # most commands never need it

        self._cipher = AESGCM(store.secret(f"vault {purpose}"))

    def seal(self, value: Any, place: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, dump(value), place.encode())

    def open(self, sealed: bytes, place: str) -> Any:
        """Raises StateError."""
        from cryptography.exceptions import InvalidTag

        try:
            return parse_relayed(self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], place.encode()))
        except InvalidTag:
            raise StateError("A stored value is damaged, or is from before the master secret was replaced.") from None
