import pytest

from callgate.config.oauth import IdentityProvider
from callgate.identity.oauth_scopes import names_to_ask_for, scopes_of

PLAIN = IdentityProvider("https://id.example.com")
PREFIXED = IdentityProvider("https://id.example.com", scope_prefix="mcp/", scope_names={"*": "mcp/all"})
RENAMED = IdentityProvider("https://id.example.com", scope_names={"*": "everything", "email": "mail"})


@pytest.mark.parametrize(
    ("settings", "claims", "expected"),
    [
        (PLAIN, {"scope": "files:read  billing *"}, ("*", "billing", "files:read")),
        (PLAIN, {"scp": ["files", 5, "a b"]}, ("files",)),
        (PLAIN, {"scp": "files:write https://x/y"}, ()),
        (PLAIN, {"scope": "openid email profile offline_access"}, ()),
        (PLAIN, {"scope": {"*": True}}, ()),
        (PLAIN, {}, ()),
        (PREFIXED, {"scope": "files * mcp/billing:read mcp/email mcp/"}, ("billing:read", "email")),
        (PREFIXED, {"scope": "mcp/all"}, ("*",)),
        (PREFIXED, {"scope": "mcp/*"}, ()),
        (RENAMED, {"scope": "everything mail files"}, ("*", "email", "files")),
        (RENAMED, {"scope": "* email"}, ()),
    ],
)
def test_a_tokens_scopes_become_callgates(settings, claims, expected):
    assert scopes_of(settings, claims) == expected


def test_a_step_up_keeps_what_was_granted_and_is_safe_in_a_header():
    claims = {"scp": ["openid", "offline_access", "mcp/files:read", 'a"b', "c\r\nd"]}
    assert names_to_ask_for(PREFIXED, claims, "billing") == ["openid", "mcp/files:read", "mcp/billing"]
