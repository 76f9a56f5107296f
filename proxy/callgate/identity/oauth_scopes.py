"""Between Callgate's scopes and the identity provider's names for them."""

import re
from collections.abc import Mapping
from typing import Any

from callgate.config.kinds import PROVIDER_SCOPE, SCOPE
from callgate.config.oauth import IdentityProvider

# Providers grant these to anyone who signs in, so they must not open an upstream that happens to be called `email`.
_ABOUT_THE_PERSON = frozenset({"openid", "profile", "email", "address", "phone", "offline_access", "groups", "roles"})


def granted_names(claims: Mapping[str, Any]) -> list[str]:
    granted = claims.get("scope", claims.get("scp"))
    names = granted.split(" ") if type(granted) is str else granted if type(granted) is list else []
    return [name for name in names if type(name) is str and re.fullmatch(PROVIDER_SCOPE, name)]


def name_of(settings: IdentityProvider, scope: str) -> str:
    return settings.scope_names.get(scope) or settings.scope_prefix + scope


def scopes_of(settings: IdentityProvider, claims: Mapping[str, Any]) -> tuple[str, ...]:
    names = set(granted_names(claims))
    plain = names - _ABOUT_THE_PERSON - set(settings.scope_names.values())
    candidates = {*settings.scope_names, *(name.removeprefix(settings.scope_prefix) for name in plain)}
    return tuple(sorted(one for one in candidates if re.fullmatch(SCOPE, one) and name_of(settings, one) in names))


def names_to_ask_for(settings: IdentityProvider, claims: Mapping[str, Any], needed: str) -> list[str]:
    """With those that the token has, because some clients ask for exactly what they are told."""
    held = [name for name in granted_names(claims) if name != "offline_access"]  # MCP leaves that one to the client
    return granted_names({"scope": [*dict.fromkeys([*held, name_of(settings, needed)])]})
