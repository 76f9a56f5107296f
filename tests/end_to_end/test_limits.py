"""At most so many calls in any stretch of time. A refusal says when to try again."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.gated import Reply, every_way, outcomes, shop_fixtures
from tests.support.proxy import eventually
from tests.support.state import new_database
from tests.support.valkey import running_valkey

POLICY = """
tools:
  - {upstream: shop, match: [left, right], feature: hands}
  - {upstream: shop, match: foot, feature: feet}
rules:
  - {id: three, tools: [three], limit: {calls: 3, per: 1h}}
  - {id: quick, tools: [quick], limit: {calls: 1, per: 1s}}
  - {id: many, tools: [many], limit: {calls: 200, per: 1h}}
  - {id: by-key, tools: [keyed], limit: {calls: 1, per: 1h, by: key}}
  - {id: by-site, tools: [shared], limit: {calls: 1, per: 1h, by: site}}
  - {id: each-feature, tools: [left, right, foot], limit: {calls: 3, per: 1h, each: feature}}
  - {id: each-tool, tools: [left, right], limit: {calls: 2, per: 1h, each: tool}}
  - {id: never, tools: [three], when: {arguments.bad: {present: true}}, effect: deny}
  - {id: trial, tools: [echo], limit: {calls: 0, per: 1h}, mode: shadow}
"""
LIMITED = "RATE_LIMITED"

shop, agent = shop_fixtures(POLICY, "three quick many keyed shared left right foot")


@every_way
def test_the_call_after_the_last_is_told_when_to_try_again(shop, agent):
    assert [agent("three").outcome for _ in range(3)] == ["ok"] * 3
    refused = agent("three")
    assert (refused.receipt["status"], refused.receipt["rule"], len(shop.runs("three"))) == ("rate_limited", "three", 3)
    assert 3500 < (seconds := refused.receipt["retry_after"]) <= 3600
    assert f"{seconds:,} seconds" in refused.text
    if refused.http:
        assert (refused.http.status_code, refused.http.headers["retry-after"]) == (429, str(seconds))


def test_there_is_room_at_that_time(shop, agent):
    while (reply := agent("quick")).outcome == "ok":
        assert len(shop.runs("quick")) < 10
    time.sleep(reply.receipt["retry_after"])
    assert agent("quick").outcome == "ok"


def test_whose_calls_count_together(shop, agent):
    callers = [agent, shop.agent(agent.account), shop.agent(), shop.agent(agent.account, site="other")]
    assert [one("keyed").outcome for one in [*callers, agent]] == ["ok"] * 4 + [LIMITED]
    assert [one("shared").outcome for one in callers] == ["ok", LIMITED, LIMITED, "ok"]
    assert [one("three").outcome for one in [agent] * 2 + callers] == ["ok"] * 3 + [LIMITED, "ok", "ok"]


def test_each_counts_apart_and_a_refusal_by_one_limit_uses_none_of_another(shop, agent):
    refusing = [agent(tool).receipt.get("rule") for tool in ["left", "left", "left", "right", "right", "foot"]]
    assert refusing == [None, None, "each-tool", None, "each-feature", None]


def test_denied_calls_and_shadow_rules_count_for_nothing(shop, agent):
    assert [agent("three", bad=1).outcome for _ in range(3)] == ["POLICY_DENIED"] * 3
    assert (agent("three").outcome, agent("echo").outcome) == ("ok", "ok")


def test_an_edit_keeps_the_count(shop, agent):
    limit = "rules: [{id: edited, tools: [echo], limit: {calls: %d, per: 1h}}]"
    with shop.policy(limit % 5000):
        assert agent("echo").outcome == "ok"
        shop.proxy.edit_policy(limit % 3, "edit.yaml")
        assert [agent("echo").outcome for _ in range(3)] == ["ok", "ok", LIMITED]


def test_what_cannot_be_counted_is_refused(shop, agent):
    with shop.unwritable("limit_blocks"):
        assert (agent("three").outcome, shop.runs("three")) == ("STATE_UNAVAILABLE", [])
    assert [agent("three").outcome for _ in range(4)] == ["ok"] * 3 + [LIMITED]


def test_two_processes_share_a_limit(shop, agent):
    assert outcomes(shop.race([agent, agent.at(shop.twin)] * 15, "three")) == {"ok": 3, LIMITED: 27}
    assert agent.at(shop.twin)("many").outcome == "ok"  # and it has one more, which it does not use
    assert outcomes(shop.threads.map(agent, ["many"] * 220)) == {"ok": 199, LIMITED: 21}


def test_a_restart_keeps_the_count_and_hands_back_what_was_not_used(shop, agent):
    assert [agent(tool).outcome for tool in ("three", "three", "many")] == ["ok"] * 3
    shop.restart()
    assert [agent("three").outcome for _ in range(2)] == ["ok", LIMITED]
    assert shop.sql("SELECT calls FROM limit_blocks WHERE counter LIKE ?", f'%"many"%"{agent.account}"%') == [(1,)]


def test_replicas_share_a_limit_exactly_and_through_a_loss_of_redis(start_proxy, postgres_server, tmp_path):
    policy = "rules: [{id: lists, tools: [list_files], limit: {calls: 300, per: 1h}}]"
    with running_valkey(tmp_path / "valkey") as valkey:
        first = start_proxy(policy=policy, state={"url": new_database(postgres_server)}, redis={"url": valkey.url})
        second = copy.copy(first)
        second.start()
        try:

            def call(proxy):
                return Reply.of(proxy.call("list_files"))

            assert outcomes(map(call, [first] * 4)) == {"ok": 4}
            valkey.stop()
            assert call(second).outcome == "STATE_UNAVAILABLE"
            valkey.start()
            eventually(lambda: call(second).outcome == "ok", 30)
            with ThreadPoolExecutor(8) as threads:
                assert outcomes(threads.map(call, [second] * 305)) == {"ok": 295, LIMITED: 10}
            assert call(first).outcome == LIMITED
        finally:
            second.stop()
