import pytest

from callgate.config.secrets import secrets_in


def from_variable(value, key="SETTING", variable="VALUE"):
    return secrets_in(("upstreams", "a", "env", key), value, {variable: value})


@pytest.mark.parametrize(
    "value",
    [
        "customers",
        "production",
        "us-east-1",
        "Acme Holdings",
        "OrderHistory",
        "k8s-staging_02",
        "./data/reports",
        "en_US.UTF-8",
        "https://api.example.com:8443/v2/items",
        "postgres://127.0.0.1:5432/shop",
    ],
)
def test_an_ordinary_value_is_a_secret_only_under_a_credentials_name(value):
    assert from_variable(value) == set()
    assert from_variable(value, key="API_KEY") == from_variable(value, variable="DB_PASSWORD") == {value}


@pytest.mark.parametrize(
    "value",
    [
        "s3cr3t-token-value",
        "9f86d081884c7d659a2f",
        "dGhpcyBpcyBpdA==",
        "kQzXwPbTrLmNvAsD",
        "qzkxjvbwpfmd",
        "4929-1234-5678-9012",
        "123e4567-e89b-12d3-a456-426614174000",
        "https://hooks.example.com/services/T0A1B2/x9Yz8Wq7Vr6",
        "https://example.com/mcp?key=abcdefgh",
    ],
)
def test_a_variable_that_looks_random_is_a_secret(value):
    assert from_variable(value) == {value}


@pytest.mark.parametrize(
    ("password", "secrets"),
    [("postgres", {":postgres@"}), ("pw1", {":pw1@"}), ("hunter22%21", {"hunter22%21", "hunter22!"})],
)
def test_a_weak_password_is_a_secret_only_in_its_place(password, secrets):
    assert secrets_in(("upstreams", "a", "env", "URL"), f"postgres://app:{password}@db", {}) == secrets
