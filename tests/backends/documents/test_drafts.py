"""What the backend refuses by itself, with no gate before it."""

from contextlib import closing

import pytest

from callgate_backends import Caller, ToolError, open_backend
from callgate_backends.documents import drafts
from callgate_backends.documents.work import MAX_ITEMS
from tests.support.sites import resources
from tests.support.state import new_store

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(new_store(tmp_path_factory.mktemp("state"))) as store:
        yield store


@pytest.fixture
def backend(store):
    return open_backend("documents", resources(store=store))


@pytest.fixture
async def work(backend):
    made = await call(backend, "create_document", title="A", cards=[{}], nodes=[{"kind": "item"}] * MAX_ITEMS)
    return {"documentId": made["documentId"]}


async def call(backend, tool, approved=None, **arguments):
    return (await backend.call(tool, arguments, Caller("ana", "admin", None, revision=approved)))["structuredContent"]


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("propose_changes", {"expectedRevision": 2, "title": "B"}, "at revision 1, not 2"),
        ("restore_version", {"expectedRevision": 1, "revision": 2}, "no version 2"),
        ("restore_version", {"expectedRevision": 1, "revision": 1}, "already as it was"),
        ("write_memo_node", {"expectedRevision": 1, "text": "x"}, "2,001 nodes"),
    ],
)
async def test_a_write_that_cannot_be_made(backend, work, tool, arguments, message):
    with pytest.raises(ToolError, match=message):
        await call(backend, tool, **work, **arguments)


async def test_a_version_that_is_yet_to_come_has_no_facts(backend, work):
    """It might have come by the time that the call runs, and would then be written unjudged."""
    arguments = {**work, "expectedRevision": 2, "title": "B"}
    with pytest.raises(ToolError, match="not 2"):
        await backend.facts("propose_changes", arguments, Caller("ana", "admin", None))


async def test_a_work_has_a_largest_size(backend, monkeypatch):
    monkeypatch.setattr(drafts, "MAX_WORK_BYTES", 1000)
    with pytest.raises(ToolError, match="may have 1,000"):
        await call(backend, "create_document", title="A", text="가" * 400)


@pytest.mark.parametrize(("tool", "arguments"), [("delete_document", {}), ("share_document", {"visibility": "public"})])
async def test_consent_is_to_the_audience_that_was_shown(backend, work, tool, arguments):
    approved = (await backend.preview(tool, work | arguments))["revision"]
    await call(backend, "share_document", **work, visibility="unlisted")
    with pytest.raises(ToolError, match="since a person approved"):
        await call(backend, tool, approved, **work, **arguments)


async def test_another_site_counts_and_lists_nothing_of_it(backend, work, store):
    await call(backend, "write_plot_memo", **work, cardId="card-1-1", memo="x", expectedRevision=1)
    other = open_backend("documents", resources(site="other", store=store))
    assert (await other.stored_bytes(), (await call(other, "list_memo_writes"))["writes"]) == (0, [])
