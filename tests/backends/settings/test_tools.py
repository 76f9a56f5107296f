from contextlib import closing

import pytest

from callgate_backends.settings.tools import Settings
from tests.support.sites import resources
from tests.support.state import new_store


@pytest.mark.anyio
async def test_a_backup_is_sealed_and_restoring_it_exposes_no_secret(tmp_path):
    with closing(new_store(tmp_path / "state")) as store:
        settings = Settings(resources(store=store))
        await settings.call("update_settings", {"values": {"A": "a", "B": "b"}, "secrets": {"C": "hidden-value"}})
        (backup := tmp_path / "backup").mkdir()
        await settings.snapshot(backup)
        await settings.call("update_settings", {"values": {"A": "x", "D": "d"}, "secrets": {"B": "b"}, "remove": ["C"]})
        await settings.restore(backup)
        assert settings.read() == {"A": ("a", False), "B": ("b", True), "C": ("hidden-value", True)}
        assert [b"hidden-value" in path.read_bytes() for path in backup.iterdir()] == [False]
