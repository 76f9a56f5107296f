from callgate.config.settings import Site, Upstream
from callgate.workbench.report.matrix import matrices
from tests.support.policy import policy_of
from tests.support.suites import suite_of

TESTS = """
principals: {ann: {}, bob: {}, boss: {role: admin}, temp: {claims: {temp: true}}, idle: {scopes: []}}
tests: [{name: all, as: [ann, bob, boss, temp, idle], method: ping, expect: allow}]
"""


def test_only_callers_and_sites_that_the_policy_treats_alike_are_put_together(tmp_path):
    policy = policy_of(
        "{id: use, tools: pay, when: {upstream: up}, effect: allow}",
        "{id: ask, when: {site: live}, unless: {principal.role: admin}, effect: approve}",
        rego='package callgate.p\ndeny contains {"id": "temps"} if input.principal.claims.temp',
    )
    sites = dict.fromkeys(["live", "a", "b"], Site(upstreams=["up"]))
    suite = suite_of(TESTS, sites=sites, upstreams={"up": Upstream()}, folder=tmp_path)
    live, others = matrices(policy, suite)

    def names(callers):
        return " ".join(caller.split()[0] for caller in callers)

    assert {names(one.callers): one.rows[0].verdict for one in live.columns} == {
        "ann bob": "with approval",
        "boss": "always",
    }
    assert (others.sites, [names(one.callers) for one in others.columns]) == (["a", "b"], ["ann bob boss"])
    assert names(live.shut_out) == "idle temp"
