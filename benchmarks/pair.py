"""nginx and OPA, the usual pair for a policy in front of HTTP.

nginx cannot show a body to `auth_request`, so each is timed alone, and whatever would join them costs nothing.
"""

import grp
import json
import os
import pwd
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path
from random import Random

from benchmarks.load import Caller, Endpoint, Question, WrongAnswerError
from benchmarks.processes import free_port, running, wait_for_port
from benchmarks.upstream import Json
from callgate.identity.change import changing
from callgate.identity.keys import issue_key, list_keys, revoke_key
from callgate.state.contexts import lock_context, update_context
from tests.support.programs import program
from tests.support.proxy import Proxy
from tests.support.state import open_store

POLICY = Path(__file__).with_name("gate.rego")
_DECISION = "/v0/data/gate/allow"  # the cheaper of OPA's two interfaces, with no wrapping
_NGINX = """
{user} daemon off; worker_processes 1; pid {folder}/pid; error_log stderr error;
events {{ worker_connections 1024; }}
http {{
    access_log off; keepalive_requests 1000000;
    client_body_temp_path {folder}/t; proxy_temp_path {folder}/t;
    fastcgi_temp_path {folder}/t; scgi_temp_path {folder}/t; uwsgi_temp_path {folder}/t;
    upstream notes {{ server 127.0.0.1:{upstream}; keepalive 64; keepalive_requests 1000000; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass http://notes; proxy_http_version 1.1; proxy_set_header Connection ""; }}
    }}
}}
"""
_DECIDING_RULES = {
    *(f"baseline.{name}" for name in ("host", "origin", "key", "scope", "stopped", "path")),
    *("notes.no-secrets", "default", "allowed"),
}


class Asker(Caller):
    """Puts each request to OPA, which must allow it."""

    async def ask(self, question: Question) -> float:
        headers = {"host": self.endpoint.judged_host, "authorization": f"Bearer {self.endpoint.key}"}
        latency = await self.post(_input(headers, question.method, question.params))
        if self.body.strip() != b"true":
            raise WrongAnswerError(f"OPA said {self.body[:600]!r}")
        return latency


def _input(headers: Json, method: str, params: Json) -> Json:
    return {"site": "demo", "headers": headers, "body": {"method": method, "params": params}}


@contextmanager
def nginx(folder: Path, upstream: Endpoint) -> Iterator[Endpoint]:
    port, config = free_port(), folder / "nginx.conf"
    folder.mkdir()
    # As root it needs a group for its worker, and the default one is not on every system.
    user = f"user nobody {grp.getgrgid(pwd.getpwnam('nobody').pw_gid).gr_name};" if os.getuid() == 0 else ""
    config.write_text(_NGINX.format(user=user, folder=folder, port=port, upstream=upstream.port))
    with running([program("nginx"), "-e", "stderr", "-c", str(config)]) as process:
        wait_for_port(process, port)
        yield Endpoint(process, port, legacy=upstream.legacy)


@contextmanager
def opa(proxy: Proxy, cases: int) -> Iterator[Endpoint]:
    """Raises WrongAnswerError unless it agrees with this Callgate on every one of so many seeded requests."""
    port, host, data = free_port(), proxy.base_url.removeprefix("http://"), proxy.folder / "opa.json"
    keys, facts = _varied_keys(proxy)
    data.write_text(json.dumps({"hosts": {host: True}, "origins": {proxy.base_url: True}, **facts}))
    options = ["--log-level", "error", "--skip-version-check", "--optimize-store-for-read-speed"]
    command = [program("opa"), "run", "--server", "--addr", f"127.0.0.1:{port}", *options, str(POLICY), str(data)]
    # One thread, as Callgate has one worker, and little garbage collection: both lower its CPU for a decision.
    with running(command, env={**os.environ, "GOMAXPROCS": "1", "GOGC": "800"}) as process:
        wait_for_port(process, port)
        _prove_agreement(proxy, f"http://127.0.0.1:{port}{_DECISION}", _requests(Random(1), proxy, keys, cases))
        yield Endpoint(process, port, _DECISION, proxy.key, caller=Asker, judged_host=host)


def _varied_keys(proxy: Proxy) -> tuple[list[str], Json]:
    """Keys that may do more or less, and what OPA needs to know of them."""
    with closing(open_store(proxy.folder / ".callgate")) as store:
        with changing(store, time.time() - 31 * 86_400) as change:
            expired = issue_key(change, "demo", "late", ["*"])
        with changing(store, time.time()) as change:
            scopes = {"revoked": "*", "stopped": "*", "writer": "notes", "reader": "notes:read", "other": "files"}
            issued = {name: issue_key(change, "demo", name, [scope]) for name, scope in scopes.items()}
            revoke_key(change, issued["revoked"].kept.id)
            update_context(change.connection, lock_context(change.connection, "demo", "stopped"), stopped=True)
        secrets = {"agent": proxy.key, "late": expired.secret} | {name: key.secret for name, key in issued.items()}
        known = {
            sha256(secrets[key.account].encode()).hexdigest(): {
                "site": key.site,
                "account": key.account,
                "expires_ns": int(key.expires_at) * 10**9,
                "reads": bool({"*", "notes", "notes:read"} & set(key.scopes)),
                "writes": bool({"*", "notes"} & set(key.scopes)),
            }
            for key in list_keys(store)
            if key.revoked_at is None
        }
    return [*secrets.values(), proxy.key[:-8] + "a" * 8], {"keys": known, "stopped": {"stopped": True}}


def _requests(random: Random, proxy: Proxy, keys: list[str], how_many: int) -> Iterator[tuple[Json, Json]]:
    def mostly(usual: str, *others: str) -> str:
        return random.choice(others) if random.random() < 0.3 else usual

    host = proxy.base_url.removeprefix("http://")
    for _ in range(how_many):
        headers = {
            "host": mostly(host, host, host, "elsewhere.example"),
            "authorization": f"Bearer {random.choice([proxy.key, random.choice(keys)])}",
        }
        if origin := mostly("", proxy.base_url, proxy.base_url, "https://elsewhere.example"):
            headers["origin"] = origin
        root = mostly("/srv/project", "//srv/./project", "/srv/project-2", "/SRV/project", "/etc", "~", "srv/project")
        folder = mostly("docs", "회의록", ".", "..", "a..", ".ssh", ".Env", ".envs", ".github", "a\\b", "a.key", "a\0")
        name = mostly("a.md", "", ".env", ".ENV.local", "a.PEM", "a.pem.md", "id_rsa", "my_id_rsa", ".netrc/", "a.md ")
        tool, content = random.choice([("read_note", {}), ("write_note", {"content": ""})])
        yield headers, {"name": tool, "arguments": {"path": f"{root}/{folder}/{name}", **content}}


def _prove_agreement(proxy: Proxy, decision_url: str, requests: Iterator[tuple[Json, Json]]) -> None:
    deciders: Counter[str] = Counter()
    for headers, params in requests:
        reply = proxy.post("tools/call", params, headers=headers).json()
        receipt = (
            reply["error"]["data"] if "error" in reply else reply["result"].get("_meta", {}).get("callgate/receipt")
        )
        deciders[decider := receipt["rule"] if receipt else "allowed"] += 1
        if proxy.http.post(decision_url, json=_input(headers, "tools/call", params)).json() != (decider == "allowed"):
            raise WrongAnswerError(f"OPA disagrees with Callgate, which says `{decider}`, on {params} with {headers}.")
    if set(deciders) != _DECIDING_RULES:
        raise WrongAnswerError(f"The comparison with OPA should meet each of {_DECIDING_RULES}, but met {deciders}.")
