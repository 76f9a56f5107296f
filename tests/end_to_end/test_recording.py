"""Recording, replay and shadow rules, through a serving proxy."""

import pytest

from tests.support.console import signed_in, words_of
from tests.support.proxy import eventually, receipt, running_proxy
from tests.support.recordings import TOKEN
from tests.support.scripted import scripted_upstream

POLICY = """
rules:
  - {id: up.use, when: {upstream: up}, effect: allow}
  - {id: up.large, tools: [echo], when: {arguments.n: {gt: 100, optional: true}}, effect: deny}
  - {id: trial, tools: [echo], when: {arguments.n: {gt: 1, optional: true}}, effect: approve, mode: shadow}
  - {id: idle, tools: [echo], when: {principal.account: nobody}, effect: deny, mode: shadow}
"""
OWN, STORED = "k9-upstream-7731-zq", "plain words that are secret"


@pytest.fixture(scope="module")
def upstreams():
    with scripted_upstream() as script:
        yield {"up": {"url": script.url, "headers": {"X-Api-Key": OWN}}}


def shadow(proxy):
    return {one["rule"]: one for one in proxy.command("policy", "shadow")["shadow"]}


def tape(proxy):
    return "".join(path.read_text() for path in proxy.folder.glob(".callgate/recordings/*.jsonl"))


def test_shadow_rules_are_counted_with_recording_off(tmp_path, upstreams):
    with running_proxy(tmp_path, upstreams=upstreams, policy=POLICY) as proxy:
        assert [bool(proxy.call("echo", {"n": n}).get("isError")) for n in (1, 2, 3, 500)] == [False] * 3 + [True]
        eventually(lambda: shadow(proxy)["trial"]["matched"] == 3)
        with signed_in(proxy) as admin:
            page = words_of(admin.get("/settings/policy"))
        proxy.call("echo", {"n": 2}, key=proxy.issue_key("bo"))
    assert "In shadow: idle never fired" in page
    assert "up: echo demo agent allow → approve 2" in page
    counted = shadow(proxy)
    changes = [(one["account"], one["before"], one["after"], one["calls"]) for one in counted["trial"]["changes"]]
    assert changes == [("agent", "allow", "approve", 2), ("bo", "allow", "approve", 1)]
    assert counted["idle"]["since"]
    assert "trial" not in proxy.log
    assert not (tmp_path / ".callgate/recordings").exists()
    (tmp_path / "policies/extra.yaml").write_text(POLICY.replace("gt: 1,", "gt: 2,"))
    assert [bool(one["since"]) for one in shadow(proxy).values()] == [True, False]


def test_real_traffic_replays_unchanged_and_holds_no_secret(tmp_path, upstreams):
    options = {"backends": ["files", "settings"], "recording": {"enabled": True}}
    with running_proxy(tmp_path, upstreams=upstreams, policy=POLICY, **options) as proxy:
        proxy.tool_names()
        proxy.session().call("echo", {"n": 2})
        proxy.call("write_file", {"path": "a.txt", "content": "body " * 100_000})
        proxy.call("write_file", {"path": "b.txt", "content": f"key {TOKEN}"})
        proxy.call("read_file", {"path": "a.txt"})
        assert not proxy.call("update_settings", {"secrets": {"PHRASE": STORED}}).get("isError")
        proxy.call("echo", {"a": OWN, "b": proxy.key, "c": f"say {STORED}"})
        calls = [("echo", {"n": 500}), ("read_file", {"path": ".env"}), ("delete_file", {"path": "a.txt"})]
        ids = [receipt(proxy.call(*call))["decision_id"] for call in calls]
        eventually(lambda: ids[-1] in tape(proxy))
        proxy.process.kill()
        proxy.process.wait()
    assert not [secret for secret in (TOKEN, OWN, STORED, proxy.key, "body body") if secret in tape(proxy)]
    report = proxy.command("policy", "replay")
    assert (report["unchanged"], report["lost"], report["gaps"]) == (12, {}, {"a proxy ended abruptly": 1})

    logged = {row["decision_id"] for row in proxy.command("audit", "list") if row["method"] == "tools/call"}
    assert logged > set(ids)
    notes = [proxy.command("policy", "replay", "--save", one)["notes"] for one in logged]
    assert not [note for each in notes for note in each if not note.startswith("Stand-ins")]
    assert proxy.command("policy", "test", *map(str, tmp_path.glob("policy-tests/recorded-*")))["passed"] == len(logged)

    (tmp_path / "policies/extra.yaml").write_text(POLICY.replace("gt: 100", "gt: 900"))
    [group] = proxy.command("policy", "replay", exit_code=1)["groups"]
    assert (group["kind"], group["examples"][0]["decision_id"]) == ("allowed", ids[0])
