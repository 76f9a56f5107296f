from tests.support.proxy import eventually, receipt
from tests.support.receiver import start_receiver_fixture  # noqa: F401
from tests.support.state import run_sql

HOLDING = """
rules:
  - {id: ask, tools: [write_file], when: {arguments.path: confidential-a.txt}, effect: approve}
  - {id: later, tools: [write_file], when: {arguments.path: confidential-p.txt}, effect: propose}
  - {id: tasks, tools: [begin_work, finish_work], effect: allow}
"""


def test_a_denial_is_announced_and_again_after_the_proxy_is_killed_in_mid_delivery(start_proxy, start_receiver):
    proxy, receiver = start_proxy(), start_receiver()
    added = proxy.command("webhooks", "add", receiver.url, "--site", "demo", "--execute")
    receiver.gate.clear()
    denial = receipt(proxy.call("write_file", {"path": ".env", "content": "confidential"}))
    eventually(lambda: receiver.received)
    proxy.process.kill()
    proxy.stop()

    receiver.gate.set()
    run_sql(proxy.folder / ".callgate", "UPDATE webhook_deliveries SET due_at = due_at - 30")  # the lease passes
    proxy.start()
    eventually(lambda: proxy.command("webhooks", "deliveries", added["id"])[0]["status"] == "delivered")

    first, second = receiver.received
    assert first.headers["webhook-id"] == second.headers["webhook-id"]
    data = second.verified(added["secret"])["data"]
    assert (data["tool"], data["rule"], data["decision_id"]) == ("write_file", denial["rule"], denial["decision_id"])
    assert b"confidential" not in second.body
    assert b".env" not in second.body


def test_held_calls_and_finished_work_are_announced_without_what_the_agent_wrote(start_proxy, start_receiver):
    proxy, receiver = start_proxy(policy=HOLDING, backends=["files", "work"]), start_receiver()
    added = proxy.command("webhooks", "add", receiver.url, "--site", "demo", "--execute")
    proxy.call("begin_work", {"request": "confidential"})
    for name in ["confidential-a.txt", "confidential-a.txt", "confidential-p.txt"]:
        held = receipt(proxy.call("write_file", {"path": name, "content": "confidential"}))
    proxy.call("finish_work", {"summary": "confidential"})
    assert len(proxy.command("webhooks", "deliveries", added["id"])) == 3
    eventually(lambda: len(receiver.received) == 3)

    events = {one.event["type"]: one.verified(added["secret"])["data"] for one in receiver.received}
    assert events["approval.waiting"]["rule"] == "ask"
    assert events["proposal.waiting"]["url"] == held["approval_url"]
    assert events["work.finished"]["outcome"] == "done"
    assert "confidential" not in str(events)
