from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callgate.wire.sse import EventReader, EventTooLargeError, frame


def read(chunks, limit=1000):
    reader = EventReader(limit)
    return [data for chunk in chunks for data in reader.feed(chunk)], reader


@pytest.mark.parametrize(
    ("stream", "events", "last_id"),
    [
        (frame(b"{}", "7"), [b"{}"], b"7"),
        (b"\xef\xbb\xbfdata:a\r\ndata:  b\r\n\r\n", [b"a\n b"], b""),
        (b"data: a\r\rdata: b\n\n", [b"a", b"b"], b""),
        (b": comment\nevent: other\ndata: a\n\ndata: b\n\n", [b"b"], b""),
        (b"id: 1\ndata:\n\nid: 2\ndata: cut short\n", [], b"1"),
        ("data: a\u2028b\x0cc\n\n".encode(), ["a\u2028b\x0cc".encode()], b""),
    ],
)
@given(cuts=st.lists(st.integers(0, 50)))
def test_a_stream_reads_the_same_however_it_is_cut(stream, events, last_id, cuts):
    for positions in (sorted(cuts), range(len(stream))):
        bounds = [0, *positions, len(stream)]
        found, reader = read(stream[start:end] for start, end in pairwise(bounds))
        assert (found, reader.last_id) == (events, last_id)


def test_the_limit_is_for_one_event_and_comments_do_not_count():
    assert len(read([frame(b"a" * 900)] * 5 + [b": keep-alive\n"] * 5000)[0]) == 5
    with pytest.raises(EventTooLargeError):
        read([b"data: a\n"] * 200)
