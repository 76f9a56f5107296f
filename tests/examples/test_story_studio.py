import re

import httpx2

from tests.support.console import signed_in, words_of
from tests.support.examples import served_example
from tests.support.proxy import eventually


def test_the_readme(tmp_path):
    changes = {"media_link: 60": "media_link: 4"}
    with served_example("story-studio", tmp_path, changes) as example, signed_in(example) as person:
        _, run_agent, look_back = example.steps
        agent = example.type(run_agent)
        assert agent.wait_for(r"Quote: (\d+)") == "15"
        assert "more than its `maxCredits`" in agent.wait_for("With a lower maxCredits: (.*)")

        person.submit(agent.wait_for(r"gold ink at (\S+)"), decision="approve").raise_for_status()
        assert "There is no gold ink" in agent.wait_for("In gold: (.*)")

        at_the_old_price = agent.wait_for(r"sea ink at (\S+)")
        (tmp_path / "price.txt").write_text("4")
        (tmp_path / "price.txt").replace(example.folder / "price.txt")
        person.submit(at_the_old_price, decision="approve")
        link = agent.wait_for(r"sea ink at (\S+)")
        assert "12 credits" in words_of(person.get(link))
        person.submit(link, decision="approve").raise_for_status()
        assert agent.wait_for(r"Charged: (\d+)") == "12"

        picture = agent.wait_for(r"Picture until .* (\S+)")
        assert httpx2.get(picture, trust_env=False).content.startswith(b"\x89PNG")

        person.submit(agent.wait_for(r"Apply the proposal at (\S+)"), decision="apply").raise_for_status()
        work = re.search(r"doc_\w+", agent.finish())[0]
        assert "Pictures: pictures/" in words_of(person.get(f"/documents/{work}"))

        printed = example.type(look_back).finish()
        ledger = [" ".join(line) for line in re.findall(r"admin +(\w+) +(\d+) +(\d+)", printed)]
        assert ledger == ["settle 12 88", "hold 12 88", "release 15 100", "hold 15 85", "grant 100 100"]
        assert "6 passed, 0 failed" in printed
        eventually(lambda: httpx2.get(picture, trust_env=False).status_code == 410)
