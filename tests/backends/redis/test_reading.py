import base64
import random
import tracemalloc

import pytest

from callgate_backends.redis.reading import PAGE_BYTES

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    "value", ["가😀".encode() * 50_000, random.Random(1).randbytes(300_000)], ids=["text", "binary"]
)
async def test_the_pieces_of_a_long_value_join_exactly(site, value):
    site.server.set(site.key("a"), value)
    site.server.hset(site.key("h"), "f", value)
    for arguments in {"key": "a"}, {"key": "h", "field": "f"}:
        pages = await site.pages("get_redis", **arguments)
        decode = {"text": str.encode, "base64": base64.b64decode}
        assert b"".join(decode[page["encoding"]](page["value"]) for page in pages) == value
        assert [page["truncated"] for page in pages] == [True, True, False]
        assert len({page["encoding"] for page in pages}) == 1


@pytest.mark.parametrize("count", [1, 16, 100, 700])  # small ones are stored flat, and come in one piece
@pytest.mark.parametrize("limit", [7, 16, 1000])
async def test_pages_give_each_member_once(site, count, limit):
    names = [f"m{number:04}" for number in range(count)]
    site.server.rpush(site.key("values"), *names)
    site.server.sadd(site.key("members"), *names)
    site.server.hset(site.key("fields"), mapping=dict.fromkeys(names, "v"))
    site.server.zadd(site.key("z"), dict.fromkeys(names, 1))
    shapes = [("values", "values", ""), ("members", "members", ""), ("fields", "fields", "name")]
    for key, part, name in [*shapes, ("z", "members", "member")]:
        pages = await site.pages("get_redis", key=key, limit=limit)
        assert sorted(item[name] if name else item for page in pages for item in page[part]) == names
        assert all(len(page[part]) == limit and page["truncated"] for page in pages[:-1])
        assert not pages[-1]["truncated"]


async def test_a_huge_member_is_cut_and_says_so(site):
    site.server.rpush(site.key("l"), "a", "가" * PAGE_BYTES, "b")
    first, cut, last = await site.pages("get_redis", key="l")
    assert (first["values"], cut["values"], last["values"]) == (["a"], ["가" * (PAGE_BYTES // 3)], ["b"])
    assert f"{3 * PAGE_BYTES:,} bytes" in cut["note"]


async def test_odd_values(site):
    site.server.zadd(site.key("z"), {"a": float("inf")})
    site.server.xadd(site.key("x"), {"a": "b"})
    assert (await site("get_redis", key="z"))["members"] == [{"member": "a", "score": "inf"}]
    assert (await site("get_redis", key="z", cursor="9" * 19))["members"] == []
    stream = await site("get_redis", key="x")
    assert (stream["type"], stream["length"], "do not read" in stream["note"]) == ("stream", 1, True)


async def test_a_huge_value_never_sits_in_memory(site):
    site.server.setrange(site.key("a"), 20 * 2**20, "x")
    site.server.eval("redis.call('HSET', KEYS[2], 'f', redis.call('GET', KEYS[1]))", 2, site.key("a"), site.key("h"))
    tracemalloc.start()
    try:
        for key in "ah":
            assert (await site("get_redis", key=key))["truncated"]
        await site.backend.preview("delete_redis", {"keys": ["a", "h"]})
        assert (await site("delete_redis", keys=["a", "h"]))["deleted"] == 2
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**20
    finally:
        tracemalloc.stop()
