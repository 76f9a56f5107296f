from hypothesis import given
from hypothesis import strategies as st

from callgate_backends.redis.values import readable, to_bytes, to_json, whole_characters


@given(st.lists(st.binary() | st.text().map(str.encode)))
def test_what_is_read_can_be_written_back(values):
    encoding, texts = to_json(values)
    assert [to_bytes(text, encoding) for text in texts] == values


@given(st.text(), st.integers(0, 30))
def test_a_cut_splits_no_character(text, length):
    start = text.encode()[:length]
    assert text.startswith(whole_characters(start).decode())
    assert len(start) - len(whole_characters(start)) < 4


@given(st.binary() | st.text().map(str.encode))
def test_a_name_cannot_forge_a_line_of_a_preview(name):
    assert readable(name).isprintable()
