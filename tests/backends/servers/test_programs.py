import os
from pathlib import Path

import pytest

from callgate_backends import ToolError
from tests.support.programs import program
from tests.support.servers import local, servers_of

pytestmark = pytest.mark.anyio


async def test_missing_programs_say_what_to_install(tmp_path):
    nowhere = {"url": "local", "programs": str(tmp_path)}
    servers = servers_of(tmp_path, nowhere, nowhere)
    with pytest.raises(ToolError, match=r"not installed.*apt-get install postgresql`.*`postgres\.programs`"):
        await servers.postgres_url()
    with pytest.raises(ToolError, match=r"not installed.*apt-get install valkey-server.*`redis\.programs`"):
        await servers.redis_url()
    await servers.close()


async def test_they_are_found_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), ".", local("valkey-server")["programs"]]))
    servers = servers_of(tmp_path, redis={"url": "local"})
    assert (await servers.redis_url()).startswith("unix://")
    await servers.close()


async def test_data_of_another_major_version_is_left_alone(tmp_path):
    data = tmp_path / "servers/postgres/data"
    data.mkdir(parents=True)
    (data / "PG_VERSION").write_text("99\n")
    servers = servers_of(tmp_path, local("postgres"))
    with pytest.raises(ToolError, match=r"PostgreSQL 99 is needed.*apt-get install postgresql-99"):
        await servers.postgres_url()
    await servers.close()
    assert [path.name for path in data.iterdir()] == ["PG_VERSION"]


async def test_a_client_is_never_older_than_the_server():
    servers = servers_of(postgres=local("postgres"))
    assert await servers.postgres_program("pg_dump", 15) == Path(program("pg_dump"))
    with pytest.raises(ToolError, match="pg_dump 99 or later"):
        await servers.postgres_program("pg_dump", 99)
