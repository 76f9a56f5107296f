"""The `sign_in` section, and the password that stands in for it on one's own machine."""

from typing import Annotated

from msgspec import Meta, Struct, field

from callgate.config.kinds import Authorities, ProviderScope, Text
from callgate.config.oauth import SECURE_ADDRESS

PASSWORD_VARIABLE = "MANAGER_PASSWORD"
MIN_PASSWORD_CHARS = 12


class SignInProvider(Struct, frozen=True, forbid_unknown_fields=True):
    """The OpenID Connect provider through which people sign in to the console."""

    issuer: Annotated[
        str,
        Meta(pattern=SECURE_ADDRESS, description="Such as https://accounts.google.com. http:// only on this machine."),
    ]
    client_id: Annotated[Text, Meta(description="Of a web client whose redirect URI is PUBLIC_URL/login/callback.")]
    client_secret: Annotated[str, Meta(description="The client's secret, unless it is a public client.")] = ""
    name: Annotated[str, Meta(description="What the button calls the provider. The default is its host.")] = ""
    scopes: Annotated[
        list[ProviderScope], Meta(description='Asked for beside `openid`. The default is `["email"]`.')
    ] = field(default_factory=lambda: ["email"])
    account_claim: Annotated[Text, Meta(description="The claim that holds the name of the account.")] = "email"
    hours: Annotated[int, Meta(ge=1, le=720, description="How long a sign-in, and so its claims, last.")] = 12
    ca: Authorities = None
