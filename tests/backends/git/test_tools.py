import pytest

from callgate_backends import Caller, ToolError
from callgate_backends.git.tools import GitBackend
from tests.support.sites import resources


async def nothing_closed(_tool, _paths):
    return {}


def caller(revision=None):
    return Caller("agent", "member", work=None, revision=revision, closed_files=nothing_closed)


@pytest.mark.anyio
@pytest.mark.parametrize("tool", ["git_commit", "git_restore"])
async def test_an_edit_between_consent_and_the_run_stops_it(tmp_path, tool):
    git, page = GitBackend(resources(tmp_path)), tmp_path / "page.txt"
    page.write_text("one")
    first = (await git.call("git_commit", {"message": "First"}, caller()))["structuredContent"]["commit"]
    arguments = {"message": "Second"} if tool == "git_commit" else {"commit": first, "confirm": True}
    page.write_text("shown")
    shown = await git.preview(tool, arguments, caller())
    page.write_text("never shown")
    with pytest.raises(ToolError, match="changed since a person"):
        await git.call(tool, arguments, caller(shown["revision"]))
    assert page.read_text() == "never shown"
    assert len((await git.call("git_log", {}))["structuredContent"]["commits"]) == 1
