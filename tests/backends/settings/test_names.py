import pytest

from callgate_backends.settings.names import is_evidently_secret, is_reserved

SECRETS = """STRIPE_KEY DB_PASSWORD githubToken SENTRY_DSN AWS_SECRET_ACCESS_KEY APIKEY smtp_pass JWT SLACK_WEBHOOK_URL
    API_KEY_PROD KEY_2 ACCESS_TOKENS PUBLIC_API_SECRET"""
PLAIN = (
    "SITE_TITLE KEYWORDS AUTHOR TOKEN_TTL STRIPE_PUBLIC_KEY MONKEY TOKENIZER MAX_TOKENS PASSWORD_MIN_LENGTH AUTH_URL"
)


@pytest.mark.parametrize(("names", "expected"), [(SECRETS, True), (PLAIN, False)])
def test_secrets_by_name(names, expected):
    assert [name for name in names.split() if is_evidently_secret(name, "text") != expected] == []


def test_secrets_by_value():
    values = ["redis://:word@host", "-----BEGIN EC PRIVATE KEY-----", "https://host:8080/@ana", "ssh://git@host"]
    assert [is_evidently_secret("A", value) for value in values] == [True, True, False, False]


def test_reserved_names():
    reserved = "PATH LD_PRELOAD BASH_ENV NODE_OPTIONS PYTHONSTARTUP GIT_SSH_COMMAND npm_config_script_shell https_proxy"
    assert all(map(is_reserved, reserved.split()))
    assert not any(map(is_reserved, ["NODE_ENV", "PYTHON_VERSION", "BASE_PATH", "GITHUB_REPO", "LDAP_URL", "DB_HOST"]))
