import asyncio

from callgate_backends import ToolError, open_backend
from callgate_backends.files.versions import ABSENT, expecting, version_of


async def write(backend, version, content):
    with expecting(version):
        try:
            await backend.call("write_file", {"path": "a.txt", "content": content})
        except ToolError as error:
            return error.code
    return content


def test_a_write_over_another_version_changes_nothing(site):
    assert site.run(write(site.backend, version_of(b""), "x")) == "FILE_CHANGED"
    assert site.run(write(site.backend, ABSENT, "one")) == "one"
    before = site.snapshot()
    for stale in ABSENT, version_of(b"two"), "":
        assert site.run(write(site.backend, stale, "x")) == "FILE_CHANGED"
    assert site.snapshot() == before
    assert site.run(write(site.backend, version_of(b"one"), "two")) == site.read("a.txt")


def test_of_writers_that_share_only_the_folder_one_wins(site):
    backends = [open_backend("files", site.backend.site) for _ in range(8)]

    async def race(version, turn):
        writes = (write(backend, version, f"{turn} {number}" * 50_000) for number, backend in enumerate(backends))
        return [outcome for outcome in await asyncio.gather(*writes) if outcome != "FILE_CHANGED"]

    site.put("a.txt")
    for turn in range(10):
        assert site.run(race(version_of(site.read("a.txt").encode()), turn)) == [site.read("a.txt")]
