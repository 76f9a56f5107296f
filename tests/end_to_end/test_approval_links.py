"""A client that takes URL elicitation is offered the link that way. Only the decision on the page counts."""

import anyio
import pytest
from mcp.types import ElicitResult

from tests.support.gated import Reply, shop_fixtures
from tests.support.proxy import MODES, messages_of, receipt

POLICY = """
tools: [{upstream: shop, match: fetch, arguments: {headers: headers}}]
rules:
  - {id: ask, tools: [refund], effect: approve}
  - {id: ask.host, tools: [fetch], when: {facts.headers: {any: host}}, effect: approve}
"""
TAKES_LINKS = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {"url": {}}}}

shop, agent = shop_fixtures(POLICY, "refund fetch")
both_eras = pytest.mark.parametrize("mode", MODES)


def call(shop, agent, mode, action, decision=None, tool="refund", **arguments):
    """The reply, and the links that the user was offered. A person decides a moment after the user has answered."""
    offered = []

    async def answer(_context, params):
        assert params.mode == "url"
        offered.append(link := Reply("", {"approval_url": params.url}))
        if decision:
            shop.threads.submit(shop.decide, link, decision, reason="Not today.")
        return ElicitResult(action=action)

    async def run():
        async with shop.proxy.client(mode, key=agent.key, elicitation_callback=answer) as client:
            return await client.call_tool(tool, arguments)

    return Reply.of(anyio.run(run).model_dump(by_alias=True)), [link.page for link in offered]


@both_eras
def test_the_call_runs_once_the_person_approves(shop, agent, mode):
    reply, offered = call(shop, agent, mode, "accept", "approve", amount=3)
    assert (reply.outcome, len(offered), shop.runs("refund")) == ("ok", 1, [{"amount": 3}])
    assert b"callgate/approval" not in shop.upstream.requests()[0].body
    assert agent("refund", amount=3).outcome == "APPROVAL_REQUIRED"


@both_eras
def test_a_rejection_ends_the_wait(shop, agent, mode):
    reply, _ = call(shop, agent, mode, "accept", "reject")
    assert (reply.outcome, reply.receipt["reason"], shop.runs("refund")) == ("APPROVAL_REJECTED", "Not today.", [])


@both_eras
@pytest.mark.parametrize("action", ["decline", "cancel"])
def test_if_the_user_declines_the_model_gets_the_same_link(shop, agent, mode, action):
    reply, offered = call(shop, agent, mode, action)
    assert (reply.outcome, offered, shop.runs("refund")) == ("APPROVAL_REQUIRED", [reply.page], [])


@both_eras
@pytest.mark.parametrize(("decision", "outcome"), [("approve", "ok"), ("reject", "APPROVAL_REJECTED")])
def test_the_repeat_is_judged_as_it_was_sent(shop, agent, mode, decision, outcome):
    assert call(shop, agent, mode, "accept", decision, "fetch", headers={"Host": "inside"})[0].outcome == outcome


def test_a_forged_state_approves_nothing(shop, agent):
    def resume(state, **arguments):
        answers = {"callgate/approval": {"action": "accept", "content": {"approved": True}}}
        params = {"name": "refund", "arguments": arguments, "requestState": state, "inputResponses": answers}
        return Reply.of(agent.send("tools/call", **params, _meta=TAKES_LINKS)["result"]).outcome

    others, own = shop.approved(shop.agent(), "refund"), shop.approved(agent, "refund", amount=1)
    waiting = shop.agent()("refund")
    for name in [*(reply.page.rpartition("/")[2] for reply in (others, own, waiting)), "", "x" * 5000]:
        assert resume(f"callgate/approval {name}") == "APPROVAL_REQUIRED"
    assert resume("approved") == "APPROVAL_REQUIRED"
    assert shop.runs("refund") == []


def test_a_client_that_takes_only_forms_gets_the_link_as_text(shop, agent):
    forms = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
    assert receipt(agent.send("tools/call", name="refund", _meta=forms)["result"])["code"] == "APPROVAL_REQUIRED"
    assert receipt(shop.proxy.session(key=agent.key, capabilities={"elicitation": {}}).call("refund"))["approval_url"]


def test_stop_ends_the_wait_and_leaves_no_request_behind(shop, agent):
    session = shop.proxy.session(key=agent.key, capabilities={"elicitation": {"url": {}}})
    with session.open("POST", session.message("tools/call", {"name": "refund"})) as response:
        messages = messages_of(response)
        assert next(messages)["method"] == "elicitation/create"
        shop.stop(agent)
        *_, reply = messages
    assert receipt(reply["result"])["code"] == "WORK_STOPPED"
    assert shop.sql("SELECT state FROM held_calls WHERE account = ?", agent.account) == [("voided",)]
