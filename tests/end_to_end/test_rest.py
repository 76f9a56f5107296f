"""The REST door."""

import threading

import jsonschema_rs
import pytest
from openapi_spec_validator import validate

from tests.support.proxy import running_proxy, text_of
from tests.support.scripted import Raw, scripted_upstream, text_result

TREE = {
    "type": "object",
    "properties": {"root": {"$ref": "#/$defs/node"}, "default": {"$ref": "#/$defs/node"}},
    "$defs": {
        "node": {"type": "object", "properties": {"size": {"type": "integer"}, "left": {"$ref": "#/$defs/node"}}}
    },
}
POLICY = "rules: [{id: up.use, when: {upstream: up}, effect: allow, redact: [{regex: s3cr3t}]}]"


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    released = threading.Event()
    with scripted_upstream("legacy") as upstream:
        upstream.tool("plant", schema=TREE, outputSchema=TREE)
        upstream.tool("sad", lambda *_: {**text_result("no"), "isError": True})
        upstream.tool("error", lambda *_: {"error": {"code": 7, "message": "no"}})
        upstream.tool("broken", lambda *_: Raw([], status=500))
        upstream.tool("slow", lambda *_: released.wait(20) and {})
        settings = {"url": upstream.url, "prefix": "up_", "timeout": 1.5}
        with running_proxy(tmp_path_factory.mktemp("proxy"), upstreams={"up": settings}, policy=POLICY) as proxy:
            yield proxy
        released.set()


def send(proxy, method, path, key=None, headers=None, **options):
    headers = {"authorization": f"Bearer {key or proxy.key}", "content-type": "application/json", **(headers or {})}
    return proxy.http.request(method, f"{proxy.base_url}/api/demo/{path}", headers=headers, **options)


def test_a_call_goes_through_the_same_pipeline(proxy):
    assert send(proxy, "POST", "tools/write_file", json={"path": "a.txt", "content": "hello"}).status_code == 200
    assert text_of(send(proxy, "POST", "tools/read_file", json={"path": "a.txt"}).json()) == "hello"
    assert send(proxy, "POST", "tools/list_files").json()["structuredContent"]["entries"][0]["path"] == "a.txt"
    assert text_of(send(proxy, "POST", "tools/up_echo", json={"a": "s3cr3t"}).json()) == '{"a": "[REDACTED]"}'
    assert ("write_file", "a.txt") in [(entry["name"], entry["target"]) for entry in proxy.command("audit", "list")]


@pytest.mark.parametrize(
    ("tool", "options", "status", "code"),
    [
        ("read_file", {"json": {"path": ".env"}}, 403, "POLICY_DENIED"),
        ("delete_file", {"json": {"path": "a.txt"}}, 428, "APPROVAL_REQUIRED"),
        ("read_file", {"json": {"path": 1}}, 400, "INVALID_ARGUMENTS"),
        ("read_file", {"content": '{"path":"a","path":".env"}'}, 400, "BAD_REQUEST"),
        ("read_file", {"json": ["a"]}, 400, "BAD_REQUEST"),
        ("read_file", {"content": "{}", "headers": {"content-type": "text/plain"}}, 415, "UNSUPPORTED_MEDIA_TYPE"),
        ("read_file", {"json": {"path": "absent.txt"}}, 404, "NOT_FOUND"),
        ("write_file", {"json": {"path": "a.json", "content": "{"}}, 422, "LINT_FAILED"),
        ("absent", {}, 404, "UNKNOWN_TOOL"),
        ("list_files", {"key": "wrong"}, 401, "KEY_REVOKED_OR_INVALID"),
        ("list_files", {"headers": {"origin": "https://evil.example"}}, 403, "ORIGIN_NOT_ALLOWED"),
        ("up_error", {}, 502, "UPSTREAM_ERROR"),
        ("up_broken", {}, 502, "UPSTREAM_UNAVAILABLE"),
        ("up_slow", {}, 504, "UPSTREAM_TIMEOUT"),
    ],
)
def test_each_failure_has_its_status(proxy, tool, options, status, code):
    response = send(proxy, "POST", f"tools/{tool}", **options)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)


def test_a_tools_own_failure_is_its_result(proxy):
    response = send(proxy, "POST", "tools/up_sad")
    assert (response.status_code, text_of(response.json())) == (422, "no")


def test_a_get_never_runs_a_tool(proxy):
    response = send(proxy, "GET", "tools/list_files")
    assert (response.status_code, response.headers["allow"]) == (405, "POST")


def test_the_openapi_document_is_valid_and_has_only_the_callers_tools(proxy):
    document = send(proxy, "GET", "openapi.json").json()
    validate(document)
    schema = document["paths"]["/api/demo/tools/up_plant"]["post"]["requestBody"]["content"]["application/json"][
        "schema"
    ]
    arguments = jsonschema_rs.validator_for({**schema, "components": document["components"]})
    assert arguments.is_valid({"root": {"left": {"size": 1}}})
    assert not arguments.is_valid({"default": {"left": {"size": "1"}}})

    reader = proxy.issue_key("reader", ["files:read"])
    names = ["get_media_link", "list_files", "read_asset", "read_file"]
    assert sorted(send(proxy, "GET", "openapi.json", reader).json()["paths"]) == [
        f"/api/demo/tools/{name}" for name in names
    ]
    assert sorted(tool["name"] for tool in send(proxy, "GET", "tools", reader).json()["tools"]) == names
    assert send(proxy, "POST", "tools/up_echo", reader).json()["error"]["rule"] == "baseline.scope"
