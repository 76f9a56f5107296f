import pytest

from callgate.config import load_config
from callgate.state.store import StateError, has_state


def test_only_what_opens_the_state_needs_its_password(tmp_path, monkeypatch):
    monkeypatch.delenv("STATE_PASSWORD", raising=False)
    (tmp_path / "config.yaml").write_text("state:\n  url: postgresql://callgate:${STATE_PASSWORD}@127.0.0.1:1/callgate")
    config = load_config(tmp_path / "config.yaml")
    with pytest.raises(StateError, match="names a variable that is not set"):
        has_state(config.state_dir, config.state.url)
