from contextlib import closing

import pytest

from callgate_backends import Caller, open_backend
from tests.support.documents import BACKENDS, Book, data
from tests.support.gated import Agent
from tests.support.sites import resources
from tests.support.state import new_store

pytestmark = pytest.mark.anyio


async def test_restoring_brings_works_back_but_no_dead_link_and_no_old_revision(tmp_path):
    with closing(new_store(tmp_path / "state")) as store:
        here, elsewhere = (open_backend("documents", resources(site=site, store=store)) for site in ("demo", "other"))

        async def call(tool, backend=here, **arguments):
            return (await backend.call(tool, arguments, Caller("ana", "admin", None)))["structuredContent"]

        kept, lost = [(await call("create_document", title=name, text="Old"))["documentId"] for name in ("A", "B")]
        await call("propose_changes", documentId=lost, expectedRevision=1, append=" and more")
        for document in (kept, lost):
            await call("share_document", documentId=document, visibility="unlisted")
        await here.snapshot(tmp_path)
        await call("propose_changes", documentId=kept, expectedRevision=1, text="New")
        await call("share_document", documentId=kept, visibility="private")
        await call("delete_document", documentId=lost)
        for backend in (here, elsewhere):
            await call("create_document", backend, title="Later")

        await here.restore(tmp_path)
        listed = [
            await call("read_document", documentId=one["documentId"])
            for one in (await call("list_documents"))["documents"]
        ]
        found = [(one["text"], one["revision"], one["visibility"]) for one in listed]
        assert found == [("Old and more", 2, "private"), ("Old", 3, "private")]
        assert not any("shareUrl" in one for one in listed)
        await call("restore_version", documentId=lost, expectedRevision=2, revision=1)
        assert (await call("read_document", documentId=lost))["text"] == "Old"
        assert len((await call("list_documents", elsewhere))["documents"]) == 1


def test_the_command_restores_works_and_memos_while_the_site_serves(start_proxy):
    proxy = start_proxy(backends=BACKENDS)
    book = Book(Agent(proxy, "agent", proxy.key, "", "demo"))
    data(book.agent("create_memo", text="Kept"))
    made = proxy.command("backups", "create", "--site", "demo", "--execute")
    data(book.memo("Later", 1))
    proxy.command("backups", "restore", made["id"], "--site", "demo", "--execute")
    assert (book.cards()[0]["memo"], book.read()["revision"]) == ("Needs rain.", 3)
    assert len(data(book.agent("list_memos"))["memos"]) == 1
