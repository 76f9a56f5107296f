import asyncio

import pytest

from callgate.editable.problems import LoadError
from callgate.policy.live import LivePolicy
from tests.support.policy import ruling

pytestmark = pytest.mark.anyio

DENY = "rules: [{id: stop, effect: deny}]"


@pytest.fixture
def live(tmp_path):
    (tmp_path / "use.yaml").write_text("rules: [{id: use, effect: allow}]")
    return LivePolicy(tmp_path, None)


async def settle(live):
    return [await live.poll(0) for _ in range(3)]


async def test_an_edit_goes_live_once_the_folder_is_at_rest(live, tmp_path):
    before = live.current
    (tmp_path / "team").mkdir()
    (tmp_path / "team/stop.yml").write_text(DENY)
    assert await settle(live) == [False, True, False]
    assert (ruling(before), ruling(live.current)) == ("allow by use", "deny by stop")
    (tmp_path / "team/stop.yml").unlink()
    await settle(live)
    assert (ruling(live.current), live.current.version) == ("allow by use", before.version)


async def test_a_file_that_an_editor_has_just_emptied_is_not_loaded(live, tmp_path):
    (tmp_path / "use.yaml").write_text("")
    await live.poll(0)
    (tmp_path / "use.yaml").write_text("rules: [{id: used, effect: allow}]")
    await live.poll(0)
    assert ruling(live.current) == "allow by use"


async def test_a_broken_edit_leaves_the_last_good_policy_and_says_so_once(live, tmp_path, caplog):
    (tmp_path / "stop.yaml").write_text(DENY)
    (tmp_path / "typo.yaml").write_text("rulez: []")
    assert await settle(live) == [False] * 3
    assert ruling(live.current) == "allow by use"
    assert caplog.text.count("typo.yaml:1:1: Unknown field `rulez`") == len(live.problems) == 1
    (tmp_path / "typo.yaml").unlink()
    await settle(live)
    assert (ruling(live.current), live.problems) == ("deny by stop", [])


async def test_a_folder_that_vanishes_is_a_broken_edit(live, tmp_path):
    (tmp_path / "use.yaml").unlink()
    tmp_path.rmdir()
    await settle(live)
    assert ruling(live.current) == "allow by use"
    assert "cannot be read" in live.problems[0].message


async def test_watching_outlives_a_listener_that_fails(live, tmp_path, monkeypatch):
    monkeypatch.setattr("callgate.policy.live._POLL_SECONDS", 0)
    rulings = asyncio.Queue()

    async def listener():
        rulings.put_nowait(ruling(live.current))
        raise RuntimeError

    watching = asyncio.create_task(live.watch(listener))
    for rule in ("first", "second"):
        (tmp_path / "new").write_text(DENY.replace("stop", rule))
        (tmp_path / "new").replace(tmp_path / "stop.yaml")
        assert await asyncio.wait_for(rulings.get(), 20) == f"deny by {rule}"
    watching.cancel()


def test_there_is_no_start_without_a_good_policy(tmp_path):
    (tmp_path / "typo.yaml").write_text("rulez: []")
    with pytest.raises(LoadError):
        LivePolicy(tmp_path, None)


async def test_a_file_that_stays_empty_while_it_is_generated_is_a_broken_edit(live, tmp_path):
    (tmp_path / "new.yaml").touch()
    (stop := tmp_path / "stop.yaml").write_text(DENY)
    await settle(live)
    stop.write_text("")
    await settle(live)
    assert ruling(live.current) == "deny by stop"
    assert ["delete it, or leave a comment in it" in str(problem) for problem in live.problems] == [True]
    stop.write_text("# nothing for now")
    await settle(live)
    assert (ruling(live.current), live.problems) == ("allow by use", [])


async def test_only_another_version_moves_the_time_since_which_it_is_live(tmp_path):
    (tmp_path / "stop.yaml").write_text(DENY)
    live = LivePolicy(tmp_path, None, clock=iter([100, 200]).__next__)
    for text, since in [("rulez: []", 100), (DENY, 100), ("rules: []", 200)]:
        (tmp_path / "stop.yaml").write_text(text)
        await settle(live)
        assert live.live_since == since
