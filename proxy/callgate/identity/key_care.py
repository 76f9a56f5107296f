"""The text that goes with a key or an address wherever one is shown."""

import json
from collections.abc import Mapping

from callgate.identity.addresses import Address
from callgate.identity.principal import rfc3339

KEY_CARE = "Give it only to tools and people that you trust. Keep it out of code, chats, issues and documents."


def address_text(site: str, address: Address) -> str:
    heading = f"Today's address for the site {site}. It works until {rfc3339(address.expires_at)}."
    return _text(heading, "CALLGATE_ADDRESS", address.url, site, {"url": "${CALLGATE_ADDRESS}"})


def key_text(site: str, base_url: str, key: str, expires_at: float) -> str:
    heading = f"The key is shown only this once. It works until {rfc3339(expires_at)}."
    server = {"url": f"{base_url}/mcp/{site}", "headers": {"Authorization": "Bearer ${CALLGATE_KEY}"}}
    return _text(heading, "CALLGATE_KEY", key, site, server)


def _text(heading: str, variable: str, secret: str, site: str, server: Mapping[str, object]) -> str:
    client_config = json.dumps({"mcpServers": {site: {"type": "http", **server}}}, indent=2)
    advice = f"Put it in the environment variable {variable}, and paste this into your client's config:"
    return "\n\n".join([heading, f"  {secret}", KEY_CARE, advice, client_config])
