"""Starts the processes under test, on loopback, and proves that Callgate's checks are on."""

import json
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import psutil

from benchmarks.load import Endpoint, WrongAnswerError
from benchmarks.upstream import MANY_TOOLS, Json
from tests.support.proxy import Proxy
from tests.support.receiver import receiving

_HERE = Path(__file__).parent
_NOTE = "/srv/project/a.md"


class Servers(ExitStack):
    """Each is started when it is first asked for, and all are stopped on leaving."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._running: dict[tuple[str, str], Endpoint] = {}

    def endpoint(self, subject: str, setup: str) -> Endpoint:
        if (subject, setup) not in self._running:
            self._running[subject, setup] = self.enter_context(self._start(subject, setup))
        return self._running[subject, setup]

    def site_root(self, setup: str) -> Path:
        return self._folder / setup / "sites/demo"

    def _start(self, subject: str, setup: str) -> AbstractContextManager[Endpoint]:
        if subject == "upstream":
            return _listening(setup, "benchmarks.upstream", setup)
        if setup == "stdio":
            upstream: Json = {"command": sys.executable, "args": [str(_HERE / "upstream.py"), setup]}
        else:
            upstream = {"url": f"http://127.0.0.1:{self.endpoint('upstream', setup).port}/mcp"}
        if subject == "callgate":
            return _callgate(self._folder / setup, setup, upstream, self._telemetry(setup))
        return _listening(setup, "benchmarks.rivals", subject, setup, upstream["url"])

    def _telemetry(self, setup: str) -> Json:
        if setup == "traced":
            return {"traces": {"url": self.enter_context(receiving()).url}}
        return {"metrics": {"listen": "127.0.0.1:0"}} if setup == "counted" else {}


@contextmanager
def _listening(setup: str, *command: str) -> Iterator[Endpoint]:
    """The socket listens before the process starts, so a first call simply waits for it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor, port = listener.fileno(), listener.getsockname()[1]
        words = [sys.executable, "-m", *command, str(descriptor)]
        process = subprocess.Popen(words, cwd=_HERE.parent, pass_fds=[descriptor])
    try:
        yield Endpoint(psutil.Process(process.pid), port, legacy=setup == "legacy")
    finally:
        process.kill()
        process.wait()


@contextmanager
def _callgate(folder: Path, setup: str, upstream: Json, telemetry: Json) -> Iterator[Endpoint]:
    recording = {"enabled": setup == "recorded"}
    proxy = Proxy(folder, {"notes": upstream}, (_HERE / "policy.yaml").read_text(), recording=recording, **telemetry)
    shutil.copy(_HERE / "policy.rego", folder / "policies/notes.rego")
    limits = folder / "policies/limits.yaml"  # they stay on, and a run is far past them
    limits.write_text(re.sub(r"calls: (\d+)", r"calls: \g<1>000", limits.read_text()))
    if setup == "large":
        (folder / "policies/many.yaml").write_text(json.dumps({"rules": _many_rules()}))
    if setup == "shadow":
        (folder / "policies/trial.yaml").write_text("rules: [{id: trial, mode: shadow, effect: deny}]")
    proxy.start()
    try:
        _prove_checks(proxy, setup)
        port = int(proxy.base_url.rpartition(":")[2])
        yield Endpoint(psutil.Process(proxy.process.pid), port, "/mcp/demo", proxy.key, setup == "legacy")
    finally:
        proxy.http.close()
        proxy.stop()
        sys.stderr.writelines(line for line in proxy.log.splitlines(keepends=True) if " INFO " not in line)


def _many_rules() -> list[Json]:
    """Five for each tool. A timed call must evaluate all five, and meets none."""
    conditions = {
        "limit": {"arguments.limit": {"gt": 1000}},
        "offset": {"arguments.offset": {"gt": 1_000_000}},
        "private": {"facts.paths": {"any": {"under": "/srv/project/private"}}},
        "backups": {"facts.paths": {"any": {"glob": "**/*.bak"}}},
        "guests": {"principal.account": {"in": ["guest", "intern"]}},
    }
    return [
        {"id": f"{tool}.{name}", "tools": [tool], "when": when, "effect": "deny"}
        for tool in MANY_TOOLS
        for name, when in conditions.items()
    ]


def _prove_checks(proxy: Proxy, setup: str) -> None:
    """Raises WrongAnswerError. The upstream itself would answer every one of these calls."""
    call = proxy.session().call if setup == "legacy" else proxy.call
    read = MANY_TOOLS[-1] if setup == "large" else "read_note"

    def expect(what: str, found: object, wanted: object) -> None:
        if found != wanted:
            raise WrongAnswerError(f"A check is off: {what} gave {found!r}, not {wanted!r}.")

    def expect_refusal(tool: str, arguments: Json, field: str, wanted: str) -> None:
        receipt = call(tool, {"path": _NOTE, **arguments}).get("_meta", {}).get("callgate/receipt", {})
        expect(f"{tool} with {arguments}", receipt.get(field), wanted)

    params = {"name": read, "arguments": {"path": _NOTE}}
    expect("a bad key", proxy.post("tools/call", params, key=proxy.key[:-8] + "a" * 8).status_code, 401)
    expect_refusal(read, {"limit": "5"}, "code", "INVALID_ARGUMENTS")
    expect_refusal(read, {"path": "/srv/project/.env"}, "rule", "notes.no-secrets")
    if setup == "large":
        expect_refusal(read, {"limit": 1001, "offset": 0}, "rule", f"{read}.limit")
        return
    expect_refusal("compare_notes", {"other": _NOTE}, "rule", "notes.same-note")
    call("write_note", {"path": _NOTE, "content": ""})
    expect("the log of a write", _NOTE in str(proxy.command("audit", "list", "--name", "write_note")), True)
