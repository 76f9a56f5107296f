"""The console's cookies. Scripts can read none of them."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from callgate.console.deployment import Deployment
from callgate.state.store import StateError
from callgate.state.vault import Vault


class Cookies:
    def __init__(self, deployment: Deployment) -> None:
        self._is_secure = deployment.config.base_url.startswith("https:")
        # Browsers share cookies between ports, so each deployment has names of its own.
        self._prefix = "__Host-" * self._is_secure + f"callgate_{deployment.store.secret('cookie names').hex()[:8]}_"
        self._vault, self._clock = Vault(deployment.store, "cookies"), deployment.clock

    def get(self, request: Request, name: str) -> str:
        return request.cookies.get(self._prefix + name, "")

    def put(self, response: Response, name: str, value: str, seconds: int) -> None:
        # Lax, so that a link to an approval works from a chat or a mail.
        response.set_cookie(self._prefix + name, value, seconds, secure=self._is_secure, httponly=True, samesite="lax")

    def drop(self, response: Response, name: str) -> None:
        self.put(response, name, "", 0)

    def put_sealed(self, response: Response, name: str, value: Any, seconds: int) -> None:
        """For a small value that the browser keeps for us, and can neither read nor make."""
        sealed = self._vault.seal([int(self._clock()) + seconds, value], name)
        self.put(response, name, urlsafe_b64encode(sealed).decode().rstrip("="), seconds)

    def get_sealed(self, request: Request, name: str) -> Any:
        try:
            expires_at, value = self._vault.open(urlsafe_b64decode(f"{self.get(request, name)}=="), name)
        except (ValueError, StateError):
            return None
        return value if self._clock() < expires_at else None
