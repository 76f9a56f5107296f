"""What an upstream sends besides results. Each message is judged before the client sees it."""

from contextlib import suppress

from callgate.calls.admission import Admission
from callgate.calls.call import Call, Emit
from callgate.calls.judging import input_for, judge
from callgate.calls.recording import Recorder
from callgate.calls.refusal import RefusalError, without_forged_receipt
from callgate.calls.session import Session
from callgate.gates import pass_gates
from callgate.upstreams.link import Link, unanswerable
from callgate.upstreams.target import Target
from callgate.wire import eras, jsonrpc
from callgate.wire.errors import RpcError
from callgate.wire.jsonrpc import Json, object_at

_MAX_UNANSWERED = 1000


class Relay:
    def __init__(self, admission: Admission, recorder: Recorder) -> None:
        self._admission, self._recorder = admission, recorder

    async def pass_on(self, call: Call, target: Target, link: Link, message: Json) -> None:
        method, params, session = message["method"], object_at(message, "params"), call.client.session
        without_forged_receipt(params)
        if "id" in message:
            await self._ask_client(call, target, link, message)
        elif method == "notifications/cancelled":
            if session and (asked_id := _own_id(link, params.get("requestId"))) in session.asked:
                del session.asked[asked_id]
                await call.emit(jsonrpc.notification(method, {**params, "requestId": asked_id}))
        elif method != "notifications/message" or _wants_log(call, params.get("level")):
            with suppress(RefusalError, RpcError):
                await self.check(call, target, method, params)
                await call.emit(
                    {"jsonrpc": "2.0", "method": method, **({"params": params} if "params" in message else {})}
                )

    async def check(self, call: Call, target: Target, method: str, params: Json) -> None:
        """Judge a message of the upstream's, by the policy and the caller's rights of this moment."""
        caller = await self._admission.readmit(call.caller)
        inner = Call(caller, call.client, None, method, params, call.emit)
        if method == "notifications/resources/updated":
            inner.subject = target.subject("resources/read", jsonrpc.text_param(params, "uri"))
            params = {}
        else:
            inner.subject = target.subject(method, direction="server")
        inner.policy_input = input_for(caller, inner.subject, params)
        inner.decision = await judge(caller.policy, inner.policy_input)
        pass_gates(inner, inner.decision)

    async def _ask_client(self, call: Call, target: Target, link: Link, request: Json) -> None:
        session, method, params = call.client.session, request["method"], object_at(request, "params")
        if session is None or method == "ping" or len(session.asked) >= _MAX_UNANSWERED:
            await link.send(unanswerable(request))
            return
        try:
            await self.check(call, target, method, params)
        except RefusalError as refusal:
            refused = Call(call.caller, call.client, None, method, {}, call.emit, target.subject(method))
            await self._recorder.after_error(refused, refusal)
            await link.send(jsonrpc.failure(request["id"], refusal.as_error()))
        except RpcError as error:
            await link.send(jsonrpc.failure(request["id"], error))
        else:
            asked_id = _own_id(link, request["id"])
            session.asked[asked_id] = lambda outcome: link.send({"jsonrpc": "2.0", "id": request["id"], **outcome})
            await call.emit(jsonrpc.request(asked_id, method, params))

    def listener_for(self, session: Session, target: Target, link: Link) -> Emit:
        async def to_session(message: Json) -> None:
            await self.pass_on(Call(session.caller, session.client, None, "", {}, session.push), target, link, message)

        return to_session


def _own_id(link: Link, upstream_id: object) -> str:
    """Two upstreams may ask under the same id."""
    return f"{link.number}:{str(upstream_id)[:200]}"


def _wants_log(call: Call, level: object) -> bool:
    wanted = call.client.log_level or ("debug" if call.client.session else None)
    if wanted not in eras.LOG_LEVELS:
        return False
    return level not in eras.LOG_LEVELS or eras.LOG_LEVELS.index(level) >= eras.LOG_LEVELS.index(wanted)
