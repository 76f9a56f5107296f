import random
import tracemalloc

import pytest

from callgate_backends import ToolError
from callgate_backends.redis import snapshots

pytestmark = pytest.mark.anyio


async def test_every_type_comes_back_and_other_sites_stay(site, open_site, tmp_path):
    other, server = await open_site("2"), site.server
    server.mset({site.key(b"\xff%d" % number): bytes([number % 256]) for number in range(2500)})
    server.hset(site.key("h"), "a", "b")
    server.rpush(site.key("l"), "a", "")
    server.zadd(site.key("z"), {"a": 0.1})
    server.xadd(site.key("x"), {"a": "b"})
    server.set(site.key("session"), "a", ex=600)
    saved = site.contents()
    await site.backend.snapshot(tmp_path)

    server.delete(site.key("h"), site.key("l"), site.key("session"))
    server.mset({site.key("l"): "now a string", site.key("new"): 1, other.key("a"): 1})
    await site.backend.restore(tmp_path)
    assert site.contents() == saved
    assert 400 < server.ttl(site.key("session")) <= 600
    assert list(other.contents()) == [b"a"]


async def test_a_huge_value_passes_in_pieces(site, tmp_path):
    values = {site.key(str(size)): random.Random(size).randbytes(size) for size in (24 * 2**20, 2**20, 900_000, 1)}
    site.server.mset(values)
    site.server.rpush(site.key("l"), large := random.Random(0).randbytes(3 * 2**20))
    site.server.set(site.key("cached"), large, ex=5000)
    tracemalloc.start()
    try:
        await site.backend.snapshot(tmp_path)
        await site.backend.restore(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()
    assert site.server.mget(values) == list(values.values())
    assert site.server.lrange(site.key("l"), 0, -1) == [large]
    assert {site.server.ttl(key) for key in values} == {-1}
    assert site.server.ttl(site.key("cached")) > 4000
    assert site.server.keys(site.key("")[:-1] + b"/*") == []
    await site("clear_redis")


async def test_a_value_that_would_not_come_back_whole_fails_the_work(site, tmp_path, monkeypatch):
    site.server.set(site.key("a"), bytes(2 * 2**20))
    await site.backend.snapshot(tmp_path)
    for word in ("GETRANGE", "APPEND"):
        site.before_each(word, lambda words: site.server.delete(words[1]))  # as a server that evicts keys would
    for work in (snapshots.load, snapshots.save):
        with pytest.raises(ToolError, match="dropped a large value"):
            await work(site.backend.keyspace, tmp_path)
    monkeypatch.setattr(snapshots, "MAX_DUMP_BYTES", 2**20)
    with pytest.raises(ToolError, match="`a` takes 2,097,152 bytes"):
        await site.backend.snapshot(tmp_path)
