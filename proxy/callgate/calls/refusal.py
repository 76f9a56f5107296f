"""A call that the proxy does not carry out, and how the client is told."""

from typing import Any

from callgate.wire.errors import INTERNAL_ERROR, REFUSED, RpcError
from callgate.wire.jsonrpc import Json

RECEIPT_KEY = "callgate/receipt"
_OWN_PREFIX = "callgate/"


class RefusalError(Exception):
    """`status` is `denied` if the call did not run, and `failed` if its target could not complete it."""

    def __init__(self, code: str, text: str, *, rule: str = "", status: str = "denied", **details: Any) -> None:
        super().__init__(text)
        self.code, self.text, self.rule = code, text, rule
        self.receipt: Json = {"status": status, "code": code, **({"rule": rule} if rule else {}), **details}

    def as_tool_result(self) -> Json:
        """A model reads results, not errors, and its session lives on."""
        return {"content": [{"type": "text", "text": self.text}], "isError": True, "_meta": {RECEIPT_KEY: self.receipt}}

    def as_error(self, status: int = 200) -> RpcError:
        code = INTERNAL_ERROR if self.receipt["status"] == "failed" else REFUSED
        return RpcError(code, self.text, self.receipt, status=status)


def denied_by(rule: str, message: str) -> RefusalError:
    return RefusalError(
        "POLICY_DENIED", f"Denied by the rule `{rule}`. {message} Nothing was run.".replace("  ", " "), rule=rule
    )


def state_unavailable() -> RefusalError:
    return RefusalError("STATE_UNAVAILABLE", "The proxy cannot read its state. Nothing was run. Try again shortly.")


def without_forged_receipt(result: Json) -> Json:
    """Only the proxy speaks under its own name."""
    meta = result.get("_meta")
    if type(meta) is dict:
        for key in [key for key in meta if key.lower().startswith(_OWN_PREFIX)]:
            del meta[key]
    return result


def upstream_error(error: Any) -> RpcError:
    """An upstream's JSON-RPC error, which may not pose as a refusal."""
    if type(error) is not dict or type(error.get("code")) is not int:
        return RpcError(INTERNAL_ERROR, "The upstream answered with a malformed error.")
    if error["code"] == REFUSED:
        return RpcError(INTERNAL_ERROR, str(error.get("message", "")))
    return RpcError(error["code"], str(error.get("message", "")), error.get("data"))
