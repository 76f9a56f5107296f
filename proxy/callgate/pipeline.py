"""The way of every call, whichever door it came in by.

door -> wire -> admit -> route -> facts -> decide -> gates -> record -> execute -> shape -> reply
"""

from dataclasses import dataclass

from callgate.calls.admission import Admission
from callgate.calls.call import Call
from callgate.calls.judging import input_for, is_shown, judge, judge_item, refuse_if_judged
from callgate.calls.recording import Recorder, report_shadow_rules
from callgate.calls.refusal import RefusalError
from callgate.calls.shaping import Shaper
from callgate.gates import pass_gates
from callgate.housekeeping import Housekeeping
from callgate.policy.decide import certain_denial
from callgate.policy.decision import Decision
from callgate.upstreams.routing import Router
from callgate.upstreams.target import Route
from callgate.wire.jsonrpc import Json
from callgate.wire.mirrors import check_param_headers


@dataclass(frozen=True)
class Pipeline:
    admission: Admission  # a door calls this first, before it reads the message
    recorder: Recorder
    shaper: Shaper
    routers: dict[str, Router]  # by site
    housekeeping: Housekeeping

    async def run(self, call: Call) -> Json:
        """The result. Raises RefusalError or RpcError."""
        try:
            route = self.housekeeping.route(call) or await self.routers[call.caller.visit.site].route(call)
            call.subject = route.subject
            call.decision = await _decide(call, route)
            report_shadow_rules(call)
            pass_gates(call, call.decision)
            if call.policy_input["tool"]["access"] == "write" and not route.only_looks:
                await self.recorder.before_change(call)
            result = await self.shaper.shape(await route.executor.execute(call, route), call.redactions)
        except BaseException as error:
            await self.shaper.shape_error(error, call.redactions)
            await self.recorder.after_error(call, error)
            raise
        finally:
            for clean_up in call.when_over:
                clean_up()
        await self.recorder.after_result(call, result)
        return result


async def _decide(call: Call, route: Route) -> Decision:
    policy = call.caller.policy
    policy_input = call.policy_input = input_for(call.caller, route.subject, _checked_arguments(call, route))
    if route.follows_item:
        return await judge_item(policy, policy_input)
    if route.executor.looks_up_facts:
        if denial := certain_denial(policy, policy_input):
            return denial
        policy_input["facts"] |= await route.executor.live_facts(call, route)
    return await judge(policy, policy_input)


def _checked_arguments(call: Call, route: Route) -> Json:
    if route.schema is None:
        return route.arguments
    if route.schema.param_headers and call.client.mirrors_arguments:
        check_param_headers(route.schema.param_headers, route.arguments, call.caller.visit.headers)
    try:
        arguments = route.schema.check(route.arguments)
        for name in route.schema.packed(arguments):
            refuse_if_judged(call.caller.policy, route.subject, name)
        return arguments
    except RefusalError:
        if is_shown(call.caller, route.subject):
            raise
        # The policy refuses it whatever the arguments, and that gives away nothing of a hidden tool's schema.
        route.follows_item = True
        return {}
