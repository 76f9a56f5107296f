import json
import re

import httpx2
import pytest

from tests.support.console import signed_in, words_of
from tests.support.examples import served_example
from tests.support.programs import free_port, program


def test_the_readme(tmp_path):
    for name in ["postgres", "valkey-server", "git", "bwrap"]:
        program(name)
    changes = {" 8000": f" {free_port()}"}
    with served_example("website", tmp_path, changes) as example, signed_in(example) as person:
        _, run_agent, list_backups = example.steps
        agent = example.type(run_agent)
        assert "`scope.declared`" in agent.wait_for("Outside the task: (.*)")

        link = agent.wait_for(r"Approve delete_rows at (\S+)")
        assert "Plum tart" in words_of(person.get(link))
        person.submit(link, decision="approve").raise_for_status()
        assert json.loads(agent.wait_for("Cached: (.*)")) == [{"id": 1, "name": "Rye loaf", "price": "4.50"}]

        preview = agent.wait_for(r"Preview: (\S+)")
        assert "<ul><li>Rye loaf: 4.50</li></ul>" in httpx2.get(preview, trust_env=False).text
        person.get(agent.wait_for(r"Press Stop at (\S+)")).raise_for_status()
        person.submit("/editor/stop?site=demo", account="admin").raise_for_status()
        assert "`baseline.stopped`" in agent.finish()
        with pytest.raises(httpx2.ConnectError):
            httpx2.get(preview, trust_env=False)

        backups = example.type(list_backups).finish()
        assert re.search(r"Backup: (\S+)", agent.seen)[1] in backups
        assert "delete_rows: products" in backups
