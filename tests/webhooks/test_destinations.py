"""Only pure functions: nothing here is connected to."""

from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callgate.identity.change import RequestError
from callgate.webhooks.destinations import check_console_url, may_reach, parse_url

INTERNAL = """0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 127.0.0.1 127.255.0.1 169.254.0.9 172.16.0.1 192.0.0.100 192.168.1.1
    192.88.99.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 168.63.129.16 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 fe80::1
    fe80::1%eth0 fec0::1 fd00::1 ff0e::1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1 2001:db8::1 3fff::1"""


@pytest.mark.parametrize("address", INTERNAL.split())
def test_an_internal_address_is_out_of_reach(address):
    assert not may_reach(address, "https", [])


@pytest.mark.parametrize("address", ["93.184.215.14", "2606:2800:21f::1", "64:ff9b::5db8:d70e"])
def test_a_public_address_is_reached_only_over_https(address):
    assert may_reach(address, "https", [])
    assert not may_reach(address, "http", ["10.0.0.0/8"])


def test_an_allowed_range_is_reached_over_http_too_and_allows_no_more():
    allowed = ["10.2.0.0/16", "fd00:1::/32"]
    assert all(may_reach(address, "http", allowed) for address in ["10.2.3.4", "::ffff:10.2.3.4", "fd00:1::9"])
    assert not any(may_reach(address, "https", allowed) for address in ["10.3.0.1", "fd00:2::9", "127.0.0.1"])


@given(st.ip_addresses(v=4))
def test_no_ipv6_spelling_reaches_more_than_the_ipv4_address_does(ip):
    high, low = divmod(int(ip), 65536)
    for spelling in [f"::ffff:{ip}", f"::{ip}", f"64:ff9b::{ip}", f"2002:{high:x}:{low:x}::1"]:
        assert may_reach(str(ip_address(spelling)), "https", []) <= may_reach(str(ip), "https", [])


@pytest.mark.parametrize(
    "host",
    ["127.1", "2130706433", "0x7f.1", "0177.0.0.1", "[::1]", "example.com@10.0.0.1", "LocalHost.", "a.localhost"],
)
def test_the_console_refuses_at_once_what_is_plainly_internal(host):
    with pytest.raises(RequestError, match="only public addresses"):
        check_console_url(parse_url(f"https://{host}/"), [])


def test_the_console_takes_a_name_over_http_only_if_some_range_is_allowed():
    with pytest.raises(RequestError, match="over https"):
        check_console_url(parse_url("http://example.com"), [])
    check_console_url(parse_url("http://example.com"), ["10.0.0.0/8"])
    check_console_url(parse_url(" HTTPS://Example.com/a\r\n"), [])


@pytest.mark.parametrize(
    "text",
    ["", "s3cret", "ftp://a/s3cret", "https://", "https://a:99999/s3cret", "https://a/s3cret b", "https://\udc80"],
)
def test_a_bad_url_is_refused_without_being_repeated(text):
    with pytest.raises(RequestError, match="not an http") as refusal:
        parse_url(text)
    assert "s3cret" not in str(refusal.value)
