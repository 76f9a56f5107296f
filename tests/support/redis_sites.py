"""The redis backend on a real server, without a proxy."""

import secrets
from contextlib import closing
from dataclasses import dataclass

import pytest
import redis

from callgate_backends import Backend, Caller, ToolError, open_backend
from tests.support.servers import servers_of
from tests.support.sites import resources
from tests.support.state import new_store


@dataclass
class Site:
    backend: Backend
    server: redis.Redis  # as the administrator, which is how the site's own programs stand in

    async def __call__(self, tool, revision=None, /, **arguments):
        caller = Caller("agent", "member", None, revision=revision)
        return (await self.backend.call(tool, arguments, caller))["structuredContent"]

    def key(self, name):
        return self.backend.keyspace.prefix + (name.encode() if isinstance(name, str) else name)

    def contents(self):
        prefix = self.key("")
        return {key.removeprefix(prefix): self.server.dump(key) for key in self.server.scan_iter(prefix + b"*", 1000)}

    async def refused(self, tool, revision=None, /, **arguments):
        """The error, after checking that the call changed nothing."""
        before = self.contents()
        with pytest.raises(ToolError) as raised:
            await self(tool, revision, **arguments)
        assert self.contents() == before
        assert not raised.value.may_have_run
        return raised.value

    def before_each(self, word, interfere):
        """Calls `interfere` with the words of each such command, just before that is sent."""
        send = self.backend.keyspace.command

        async def command(*words, **options):
            if words[0] == word:
                interfere(words)
            return await send(*words, **options)

        self.backend.keyspace.command = command

    async def pages(self, tool, **arguments):
        pages = [await self(tool, **arguments)]
        while "next_cursor" in pages[-1]:
            pages.append(await self(tool, **arguments, cursor=pages[-1]["next_cursor"]))
        return pages


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    with closing(new_store(folder)) as store:
        yield {"store": store, "folder": folder}


@pytest.fixture
async def open_site(redis_server, state):
    """Takes the end of a site's id. Its start is the same within a test, and no other test's."""
    start, opened = secrets.token_hex(4), []

    async def open_site(ending="", servers=None, **options):
        servers = servers or servers_of(redis=redis_server)
        backend = open_backend("redis", resources(site=start + ending, servers=servers, **state | options))
        opened.append(Site(backend, redis.from_url(await servers.redis_url(), protocol=2)))
        await backend.start()
        return opened[-1]

    yield open_site
    for site in opened:
        await site.backend.close()
        site.server.close()
        await site.backend.site.host.servers.close()


@pytest.fixture
async def site(open_site):
    return await open_site()
