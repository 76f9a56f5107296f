from hypothesis import example, given
from hypothesis import strategies as st
from mcp.shared.inbound import decode_header_value, encode_header_value

from callgate.wire import mirrors


@given(st.text())
@example("=?base64?YQ==?=")
@example("line\n")
def test_a_header_value_is_written_and_read_as_the_official_sdk_does(text):
    assert mirrors.encode(text) == encode_header_value(text)
    assert mirrors.decode(mirrors.encode(text)) == text


@given(st.text("YQR=/ ?", max_size=6))
def test_a_malformed_wrapper_matches_nothing(payload):
    assert mirrors.decode(f"=?base64?{payload}?=") == decode_header_value(f"=?base64?{payload}?=")
