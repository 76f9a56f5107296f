from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from tests.support.databases import site_database, with_plain_administrator
from tests.support.servers import _running
from tests.support.state import new_store

OLDEST = Path("/usr/lib/postgresql/15/bin")


@pytest.fixture(scope="session")
def oldest_server(tmp_path_factory):
    if not (OLDEST / "postgres").exists():
        pytest.skip("PostgreSQL 15 is not installed")
    yield from _running(tmp_path_factory, "postgres", {"url": "local", "programs": str(OLDEST)})


@pytest.fixture(scope="module")
def server(request):
    """The newest version, unless a test asks for both."""
    return request.getfixturevalue(getattr(request, "param", "postgres_server"))


@pytest.fixture(scope="module")
def open_site(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    with closing(new_store(folder)) as store:
        yield partial(site_database, store, folder, with_plain_administrator(server), server["url"])


@pytest.fixture(scope="module")
async def shared_site(open_site, anyio_backend):
    async with open_site() as db:
        yield db


@pytest.fixture
async def db(shared_site):
    await shared_site.empty()
    return shared_site
