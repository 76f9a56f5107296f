import asyncio
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate.doors import uploads
from callgate.doors.exchange import Exchange
from callgate_backends import ToolError

HEAD = b'--edge\r\ncontent-type: image/png\r\nContent-Disposition: form-data; name=file; filename="a;b"\r\n\r\n'
NEAR_MISSES = st.lists(st.sampled_from([b"\r", b"\n", b"-", b"\r\n--edg", b"--edge.", b"\0"]), max_size=12)


async def content_of(body, step, *, ends=True):
    events = asyncio.Queue()
    for start in range(0, len(body), step):
        more = start + step < len(body) or not ends
        events.put_nowait({"type": "http.request", "body": body[start : start + step], "more_body": more})
    part = uploads.FilePart('Multipart/Form-Data; boundary="edge"', len(body))
    return b"".join([chunk async for chunk in part.chunks(Exchange(events.get, None))])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(NEAR_MISSES.map(b"".join), st.integers(1, 40), st.sampled_from([b"", b"\r\n"]))
def test_the_content_is_exact_however_the_body_is_split(content, step, end):
    with patch.object(uploads, "BATCH_BYTES", 1):
        assert asyncio.run(content_of(HEAD + content + b"\r\n--edge--" + end, step)) == content


def test_a_stalled_upload_is_ended(monkeypatch):
    monkeypatch.setattr(uploads, "BATCH_SECONDS", 0)
    with pytest.raises(ToolError) as failure:
        asyncio.run(content_of(HEAD, 100, ends=False))
    assert failure.value.code == "UPLOAD_STALLED"
