"""A task follows the call that started it: the same account, the same rules, the same masks."""

import pytest

from tests.support.proxy import receipt, text_of
from tests.support.scripted import text_result

POLICY = """
rules:
  - {id: up.use, when: {upstream: up}, effect: allow}
  - {id: up.mask, tools: [report], when: {arguments.private: {present: true}}, redact: [{regex: "s3cr3t"}]}
"""
TASK = {"taskId": "t-1", "status": "working"}
EXTENSION = {"io.modelcontextprotocol/tasks": {}}


def test_a_modern_task(start_proxy, start_upstream):
    upstream = start_upstream("modern")
    upstream.capabilities["extensions"] = EXTENSION
    upstream.tool("report", lambda *_: {"resultType": "task", **TASK})
    proxy = start_proxy(upstreams={"up": {"url": upstream.url}}, policy=POLICY)
    finished = {**TASK, "status": "completed", "result": text_result("the s3cr3t")}
    upstream.on["tasks/get"], upstream.on["tasks/cancel"] = lambda *_: finished, lambda *_: {}

    def get(**options):
        return proxy.post("tasks/get", {"taskId": "t-1"}, **options).json()

    assert proxy.post("server/discover").json()["result"]["capabilities"]["extensions"] == EXTENSION
    assert get()["error"]["code"] == -32602
    assert proxy.call("report", {"private": True}) == {"resultType": "task", **TASK}
    assert get(key=proxy.issue_key("other"))["error"]["code"] == -32602
    assert not upstream.requests("tasks/get")

    proxy.stop()
    proxy.start()
    assert text_of(get()["result"]["result"]) == "the [REDACTED]"
    assert upstream.requests("tasks/get")[0].headers["mcp-name"] == "t-1"

    finished = {**TASK, "status": "input_required", "inputRequests": {"a": {"method": "roots/list"}}}
    assert "No rule allows `roots/list`" in get()["error"]["message"]

    assert "result" in proxy.post("tasks/cancel", {"taskId": "t-1"}).json()
    proxy.edit_policy("rules: [{id: closed, tools: [report], effect: deny}]", "closed.yaml")
    assert get()["error"]["data"]["rule"] == "closed"
    logged = [
        (entry["method"], entry["outcome"]) for entry in proxy.command("audit", "list") if entry["name"] == "report"
    ]
    assert ("tasks/cancel", "ok") in logged
    assert ("tasks/get", "ok") not in logged


@pytest.mark.parametrize("era", ["legacy", "both"])
def test_a_legacy_task(start_proxy, start_upstream, era):
    upstream, capability = start_upstream(era), {"list": {}, "requests": {"tools": {"call": {}}}}
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "tasks": capability}}
    upstream.on["initialize"] = lambda *_: greeting
    upstream.on["tasks/result"] = lambda *_: text_result("the s3cr3t")
    upstream.on["tasks/list"] = lambda *_: {"tasks": [TASK, {"taskId": "somebody-else's"}]}
    upstream.tool("report", lambda *_: {"task": TASK})
    proxy = start_proxy(upstreams={"up": {"url": upstream.url}}, policy=POLICY)
    session, other = proxy.session(), proxy.session(key=proxy.issue_key("other"))

    assert session.greeting["capabilities"]["tasks"] == capability
    assert session.call("report", {"private": True}) == {"task": TASK}
    assert text_of(session.post("tasks/result", {"taskId": "t-1"}).json()["result"]) == "the [REDACTED]"
    assert session.post("tasks/list").json()["result"] == {"tasks": [TASK]}
    assert other.post("tasks/list").json()["result"] == {"tasks": []}
    assert other.post("tasks/result", {"taskId": "t-1"}).json()["error"]["code"] == -32602


def test_one_upstream_cannot_take_over_anothers_task(start_proxy, start_upstream):
    upstreams = {name: start_upstream() for name in ("first", "second")}
    for upstream in upstreams.values():
        upstream.tool("report", lambda *_: {"resultType": "task", **TASK})
    settings = {name: {"url": upstream.url, "prefix": f"{name}_"} for name, upstream in upstreams.items()}
    proxy = start_proxy(upstreams=settings, policy="rules: [{id: all, effect: allow}]")
    assert proxy.call("first_report")["taskId"] == "t-1"
    assert receipt(proxy.call("second_report"))["code"] == "TASK_LOST"
