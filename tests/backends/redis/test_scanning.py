import pytest

from callgate_backends import ToolError

pytestmark = pytest.mark.anyio


async def test_keys_are_listed_in_order_among_many_of_another_site(site, open_site):
    other, names = await open_site("2"), [f"k:{number:04} %/é" for number in range(250)]
    other.server.mset({other.key(str(number)): 1 for number in range(5000)})
    site.server.mset({site.key(name): "abc" for name in names})
    pages = await site.pages("list_redis_keys")
    assert [entry["key"] for page in pages for entry in page["keys"]] == names
    assert [(page["total"], page["truncated"]) for page in pages] == [(250, True), (250, True), (250, False)]
    [found] = (await site("list_redis_keys", pattern="k:0007*"))["keys"]
    assert found == {"key": names[7], "type": "string", "bytes": 3, "ttl_seconds": None}
    assert (await other("clear_redis"))["deleted"] == 5000
    assert len(site.contents()) == 250


async def test_keys_that_no_tool_can_name_are_listed_and_cleared(site):
    site.server.mset({site.key(name): 1 for name in (b"", b"\xff", b"\xff\xfe")})
    pages = await site.pages("list_redis_keys", limit=1)
    assert [(one["key"], "unreachable" in one) for page in pages for one in page["keys"]] == [
        ("", True),
        ("\\xff", True),
        ("\\xff\\xfe", True),
    ]
    assert (await site("clear_redis"))["deleted"] == 3


async def test_clearing_is_bound_to_the_lasting_keys_that_were_shown(site):
    site.server.mset({site.key(f"c:{number:02}"): 1 for number in range(60)} | {site.key("keep"): 1})
    preview = await site.backend.preview("clear_redis", {"pattern": "c:*"})
    assert preview["before"].splitlines() == [f"c:{number:02}" for number in range(50)]
    assert preview["note"].startswith("Keys that match: 60. Of those, without an expiry: 60. The first 50 are shown.")

    site.server.rename(site.key("c:59"), site.key("c:precious"))
    assert (await site.refused("clear_redis", preview["revision"], pattern="c:*")).code == "KEYS_CHANGED"
    site.server.rename(site.key("c:precious"), site.key("c:59"))
    site.server.set(site.key("c:session"), 1, ex=60)
    assert (await site("clear_redis", preview["revision"], pattern="c:*"))["deleted"] == 61
    assert list(site.contents()) == [b"keep"]


async def test_a_clearing_that_stops_halfway_says_so(site):
    site.server.mset({site.key(str(number)): 1 for number in range(3000)})
    rights = iter(["+unlink", "-unlink"])
    site.before_each(
        "UNLINK", lambda _: site.server.acl_setuser(site.backend.keyspace.user, True, commands=[next(rights)])
    )
    with pytest.raises(ToolError, match="keys had been deleted") as raised:
        await site("clear_redis")
    assert raised.value.may_have_run


async def test_the_quota_follows_writes_and_deletions(site):
    site.server.set(site.key("theirs"), "x" * 100_000)
    first = await site.backend.stored_bytes()
    assert 100_000 < first < 150_000
    for _ in range(3):
        await site("set_redis", key="a", value="x" * 100_000)
    assert 100_000 < await site.backend.stored_bytes() - first < 150_000
    await site("delete_redis", keys=["a"])
    assert await site.backend.stored_bytes() == first
    await site("clear_redis")
    assert await site.backend.stored_bytes() == 0
