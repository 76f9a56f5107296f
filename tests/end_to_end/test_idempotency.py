"""A call runs once for each `idempotencyKey`, and a repeat gets the same answer."""

import json

import pytest

from tests.support.gated import every_way, outcomes, shop_fixtures
from tests.support.proxy import eventually
from tests.support.scripted import text_result

POLICY = """
tools: [{upstream: shop, match: costly, cost: 3}]
rules:
  - {id: once, tools: [send, post, own, strict, costly, huge], idempotency: required}
  - {id: once.large, tools: [pay], when: {arguments.amount: {gt: 100}}, idempotency: required}
  - {id: mask, tools: [send], redact: [{regex: "s3cr3t"}]}
  - {id: pace, tools: [costly], limit: {calls: 1, per: 1h}}
"""

shop, agent = shop_fixtures(POLICY, "send post pay costly")


def test_the_tool_is_listed_with_the_key(shop, agent):
    schemas = {tool["name"]: tool["inputSchema"] for tool in agent.send("tools/list")["result"]["tools"]}
    assert schemas["send"]["properties"]["idempotencyKey"]["type"] == "string"
    assert schemas["send"]["required"] == ["idempotencyKey"]
    assert ("idempotencyKey" in schemas["pay"]["properties"], "required" in schemas["pay"]) == (True, False)
    assert schemas["echo"] == {"type": "object"}
    assert [agent("pay", amount=amount).outcome for amount in (100, 101)] == ["ok", "INVALID_ARGUMENTS"]


@every_way
def test_a_repeat_replays_and_other_arguments_are_an_error(shop, agent):
    first, repeat = agent("send", to="a", n=1, idempotencyKey="k"), agent("send", idempotencyKey="k", n=1, to="a")
    assert (first.outcome, repeat.outcome, repeat.text) == ("ok", "replayed", first.text)
    assert agent("send", to="b", n=1, idempotencyKey="k").outcome == "IDEMPOTENCY_CONFLICT"
    assert agent("post", to="a", n=1, idempotencyKey="k").outcome == "IDEMPOTENCY_CONFLICT"
    assert agent("send", to="a", n=1, idempotencyKey="l").outcome == "ok"
    assert shop.runs("send") == [{"to": "a", "n": 1}] * 2


@pytest.mark.parametrize("key", [None, "", 5, ["k"], "k" * 257])
def test_a_call_without_a_usable_key_does_not_run(shop, agent, key):
    refused = agent("send", idempotencyKey=key)
    assert (refused.outcome, "idempotencyKey" in refused.text, shop.runs("send")) == ("INVALID_ARGUMENTS", True, [])


def test_a_key_belongs_to_an_account_on_a_site(shop, agent):
    callers = [agent, shop.agent(), shop.agent(agent.account, site="other"), shop.agent(agent.account)]
    assert [caller("send", idempotencyKey="k").outcome for caller in callers] == ["ok", "ok", "ok", "replayed"]


def test_racing_repeats_in_two_processes_get_the_one_result(shop, agent):
    replies = shop.race([agent, agent.at(shop.twin)] * 25, "send", idempotencyKey="k")
    assert outcomes(replies) == {"ok": 1, "replayed": 49}
    assert (len({reply.text for reply in replies}), shop.runs("send")) == (1, [{}])


def test_a_repeat_waits_for_a_call_that_is_still_running(shop, agent):
    first = shop.begin(agent, "send", idempotencyKey="k")
    repeat = shop.threads.submit(agent, "send", do="wait", idempotencyKey="k")
    assert agent("send", idempotencyKey="k").outcome == "IDEMPOTENCY_CONFLICT"
    assert not repeat.done()
    shop.release()
    assert (repeat.result().outcome, repeat.result().text) == ("replayed", first.result().text)


def test_the_upstream_gets_the_key_only_if_it_is_its_own(shop, agent):
    own = {"type": "object", "properties": {"idempotencyKey": {"type": "string"}}, "required": ["idempotencyKey"]}
    shop.upstream.tool("own", shop.run, own)
    shop.upstream.tool("strict", shop.run, {"type": "object", "additionalProperties": False})
    listed = {tool["name"]: tool["inputSchema"] for tool in agent.send("tools/list")["result"]["tools"]}
    assert listed["own"] == own
    assert [agent(tool, idempotencyKey=tool).outcome for tool in ["own", "strict"] * 2] == ["ok"] * 2 + ["replayed"] * 2
    assert shop.runs("own") + shop.runs("strict") == [{"idempotencyKey": "own"}, {}]


def test_failures_are_replayed_and_a_call_that_did_not_run_leaves_its_key_free(shop, agent):
    assert [agent("send", do="fail", idempotencyKey="a").text for _ in range(2)] == ["It failed."] * 2
    broken = {"do": "error", "word": "s3cr3t", "idempotencyKey": "b"}
    first, repeat = (agent.send("tools/call", name="send", arguments=broken)["error"] for _ in range(2))
    assert (first, "[REDACTED]" in repeat["message"]) == (repeat, True)
    assert len(shop.runs("send")) == 2
    assert agent("send", do="refuse", idempotencyKey="c").outcome == "UPSTREAM_UNAVAILABLE"
    assert agent("send", idempotencyKey="c").outcome == "ok"


def test_a_replay_is_judged_and_masked_by_the_present_policy_and_is_stored_encrypted(shop, agent):
    def send():
        return agent("send", words="s3cr3t plain-word", idempotencyKey="the-own-key")

    assert [json.loads(send().text)["words"] for _ in range(2)] == ["[REDACTED] plain-word"] * 2
    assert not any(word in shop.stored_bytes() for word in (b"s3cr3t", b"plain-word", b"the-own-key"))
    with shop.policy("rules: [{id: more, redact: [{regex: plain-word}]}, {id: shut, tools: [post], effect: deny}]"):
        assert json.loads(send().text)["words"] == "[REDACTED] [REDACTED]"
        assert agent("post", idempotencyKey="the-own-key").outcome == "POLICY_DENIED"


def test_a_replay_needs_no_approval_credits_or_room_in_a_limit(shop, agent):
    shop.grant(agent, 3)
    shop.approved(agent, "costly", idempotencyKey="k")
    assert agent("costly", idempotencyKey="k").receipt["charged"] == 3
    assert agent("costly", idempotencyKey="k").receipt == {"status": "ok", "replayed": True}
    assert agent("costly", idempotencyKey="l").outcome == "RATE_LIMITED"
    assert (shop.balance(agent), shop.runs("costly")) == ((0, 0, 3), [{}])


def test_a_result_too_large_to_keep_is_not_made_again(shop, agent):
    shop.upstream.tool("huge", lambda *_: text_result("a" * 2**23))
    agent.send("tools/list")
    assert [agent("huge", idempotencyKey="k").outcome for _ in range(2)] == ["ok", "RESULT_NOT_KEPT"]


def test_while_the_state_is_unwritable_nothing_starts_and_no_answer_is_lost(shop, agent):
    running = shop.begin(agent, "send", idempotencyKey="a")
    with shop.unwritable("idempotency_keys"):
        shop.release()
        assert agent("send", idempotencyKey="b").outcome == "STATE_UNAVAILABLE"
    assert agent("send", do="wait", idempotencyKey="a").text == running.result().text
    assert agent("send", idempotencyKey="b").outcome == "ok"
    assert len(shop.runs("send")) == 2


def test_after_a_crash_in_mid_call_the_outcome_is_unknown(shop, agent):
    done, cut_off = agent("send", idempotencyKey="a"), shop.begin(agent, "send", idempotencyKey="b")
    shop.restart(kill=True)
    eventually(cut_off.exception)
    for _ in range(2):
        repeat = agent("send", do="wait", idempotencyKey="b")
        assert (repeat.outcome, "unknown" in repeat.text) == ("OUTCOME_UNKNOWN", True)
    assert agent("send", idempotencyKey="a").text == done.text
    assert len(shop.runs("send")) == 2
