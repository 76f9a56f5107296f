"""A stdio upstream shares this machine, so a path is also judged by where its symbolic links lead."""

import os
from collections.abc import Iterator
from unicodedata import normalize

from callgate.config import Upstream
from callgate.policy.paths import is_under


class LocalPaths:
    def __init__(self, settings: Upstream) -> None:
        self._roots = [
            normalize("NFC", os.path.normpath(arg)) for arg in map(str, settings.args) if arg.startswith("/")
        ]

    def __call__(self, sent: str, base: str) -> Iterator[str]:
        path = os.path.join(base, sent)  # noqa: PTH118 - Path would cost more than the look-up
        # Servers differ on whether they open the name as sent, or an equivalent one that exists.
        spellings = {path} if path.isascii() else {path, normalize("NFC", path), normalize("NFD", path)}
        for real in sorted({_real(spelling) for spelling in spellings}):
            yield self._through_root(real, base)

    def _through_root(self, real: str, base: str) -> str:
        """A root that is itself a link is the operator's own choice, and rules call its files by that name."""
        for root in filter(None, [base, *self._roots]):
            real_root = _real(root)
            if real_root not in (root, "/") and is_under(real, real_root):
                return root + real[len(real_root) :]
        return real


def _real(path: str) -> str:
    return normalize("NFC", os.path.realpath(path).encode(errors="replace").decode())
