"""Sites' databases on real servers, for tests that call the postgres backend without a proxy."""

import itertools
import secrets
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace

import psycopg
import pytest

from callgate_backends import Caller, ToolError, open_backend
from tests.support.servers import servers_of
from tests.support.sites import resources

_numbers = itertools.count()


def with_plain_administrator(server):
    """The config's section for a new login on this server, which has CREATEDB and CREATEROLE and nothing else."""
    name, password = f"admin_{secrets.token_hex(4)}", secrets.token_hex(12)
    with psycopg.connect(server["url"], autocommit=True) as connection:
        connection.execute(f"CREATE ROLE {name} LOGIN CREATEDB CREATEROLE PASSWORD '{password}'")
    return {**server, "url": f"postgresql://{name}:{password}@{server['url'].partition('@')[2]}"}


class SiteDatabase:
    """`await db.insert_rows(table=..., rows=...)` gives a tool's structured result. No policy stands in the way."""

    def __init__(self, backend, superuser_url):
        self.backend, self.tenant = backend, backend.database.sessions.tenant
        self.caller, self.superuser_url = Caller("agent", "member", None, max_rows=100), superuser_url

    def __getattr__(self, tool):
        async def call(sql=None, caller=None, **arguments):
            arguments |= {} if sql is None else {"sql": sql}
            result = await self.backend.call(tool, arguments, replace(self.caller, **caller or {}))
            return result["structuredContent"]

        return call

    async def values(self, sql):
        return [tuple(row.values()) for row in (await self.query_db(sql))["rows"]]

    def outside(self):
        """A superuser's connection to the site's database."""
        return psycopg.connect(
            self.superuser_url, dbname=self.tenant.name, options="-c lock_timeout=10s", autocommit=True
        )

    async def empty(self):
        await self.backend.close()
        with self.outside() as connection:
            connection.execute(f"SET ROLE {self.tenant.owner}; DROP OWNED BY CURRENT_USER CASCADE")
            connection.execute(
                "CREATE SCHEMA public; RESET ROLE; DELETE FROM callgate.writes; TRUNCATE callgate.images"
            )

    def prepare(self, sql):
        """As the site's role, without the cost of a backup."""
        with self.outside() as connection:
            connection.execute(f"SET ROLE {self.tenant.owner}; {sql}")


@asynccontextmanager
async def site_database(store, folder, section, superuser_url, site=None, **host):
    found = resources(site=site or f"site{next(_numbers)}", store=store, folder=folder)
    found = replace(found, host=replace(found.host, servers=servers_of(folder, postgres=section), **host))
    backend = found.backends["postgres"] = open_backend("postgres", found)
    try:
        await backend.start()
        yield SiteDatabase(backend, superuser_url)
    finally:
        await backend.close()


@contextmanager
def refused(code, saying=""):
    with pytest.raises(ToolError) as caught:
        yield
    assert (caught.value.code, saying in caught.value.message) == (code, True), caught.value.message
    assert not caught.value.may_have_run


on_both_versions = pytest.mark.parametrize("server", ["oldest_server", "postgres_server"], indirect=True)
