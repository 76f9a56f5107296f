"""Which parts of a policy its tests reach. A test that fails counts for nothing."""

from collections.abc import Mapping

from callgate.policy.compiled import Policy
from callgate.workbench.coverage.points import Coverage, Point
from callgate.workbench.coverage.rego import RegoTally
from callgate.workbench.coverage.rules import RuleTally
from callgate.workbench.outcomes import Outcome
from callgate.workbench.suite import Suite

__all__ = ["Coverage", "Point", "Tally"]


class Tally:
    """Takes outcomes as they come, since their inputs are too large to keep."""

    def __init__(self, policy: Policy, policy_files: Mapping[str, bytes], suite: Suite) -> None:
        self._rules, self._rego = RuleTally(policy, suite), RegoTally(policy, policy_files, suite)

    def add(self, outcome: Outcome) -> Outcome:
        if not outcome.failure:
            self._rules.add(outcome)
            self._rego.add(outcome)
        return outcome

    def coverage(self) -> Coverage:
        return Coverage(tuple(sorted([*self._rules.points(), *self._rego.points()], key=lambda one: one.location)))
