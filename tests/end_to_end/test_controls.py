"""The starter policy's controls, the gates and the activity log, while serving."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from callgate.state.tables import activity
from tests.support.opa import opa_server
from tests.support.proxy import ALLOW_ALL, eventually, receipt, running_proxy, text_of
from tests.support.scripted import scripted_upstream, text_result
from tests.support.state import refuse_writes, run_sql

TWO_MB = 2_097_152
POLICY = """
tools:
  - {upstream: up, match: echo, arguments: {headers: headers, requests.headers: headers, rows: rows, url: url}}
  - {upstream: up, match: look, access: read}
rules:
  - {id: up.use, when: {upstream: up}, effect: allow}
  - {id: up.rows, tools: [echo], max_rows: 2}
  - {id: up.trial, tools: [look], effect: deny, mode: shadow}
"""


@pytest.fixture(scope="module")
def upstream():
    with scripted_upstream() as script:
        for name in ("look", "paced", "proposed"):
            script.tool(name)
        script.tool("change", lambda *_: script.change())
        yield script


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, upstream):
    with running_proxy(
        tmp_path_factory.mktemp("proxy"), upstreams={"up": {"url": upstream.url}}, policy=POLICY
    ) as proxy:
        yield proxy


def log_of(proxy, account=None):
    rows = run_sql(
        proxy.folder / ".callgate", f"SELECT {', '.join(activity.c.keys())} FROM activity ORDER BY site, seq"
    )
    entries = [dict(zip(activity.c.keys(), row, strict=True)) for row in rows]
    return [entry for entry in entries if account in (None, entry["account"])]


def encoded(size):
    return base64.b64encode(bytes(size)).decode()


@pytest.mark.anyio
async def test_a_file_may_have_two_megabytes_and_no_more(proxy):
    async with proxy.client() as client:
        assert not (await client.call_tool("write_file", {"path": "a.txt", "content": "é" * (TWO_MB // 2)})).is_error
        assert not (await client.call_tool("write_asset", {"path": "a.png", "content": encoded(TWO_MB)})).is_error
        assert len(text_of(await client.call_tool("read_file", {"path": "a.txt"}))) == TWO_MB // 2
        (proxy.root / "large.txt").write_bytes(b"a" * (TWO_MB + 1))
        for tool, arguments, rule in [
            ("write_file", {"path": "a.txt", "content": "é" * (TWO_MB // 2) + "a"}, "sizes.write"),
            ("write_asset", {"path": "a.png", "content": encoded(TWO_MB + 1)}, "sizes.write"),
            ("read_file", {"path": "large.txt"}, "sizes.read"),
        ]:
            assert receipt(await client.call_tool(tool, arguments))["rule"] == rule
    assert (proxy.root / "a.txt").stat().st_size == TWO_MB


@pytest.mark.anyio
async def test_the_backend_keeps_its_own_confinement_and_lint(proxy):
    (proxy.root / "link").symlink_to(proxy.folder)
    (proxy.root / "taken.png").write_bytes(b"old")
    uploads = [{"path": "fresh.png", "content": "AAAA"}, {"path": "taken.png", "content": "AAAA"}]
    async with proxy.client() as client:
        for tool, arguments in [
            ("read_file", {"path": "link/config.yaml"}),
            ("write_file", {"path": "broken.json", "content": "{"}),
            ("upload_files", {"files": uploads}),
        ]:
            assert receipt(await client.call_tool(tool, arguments))["status"] == "failed"
    assert {"broken.json", "fresh.png"}.isdisjoint(path.name for path in proxy.root.iterdir())


def test_a_file_in_which_no_rule_hides_anything_may_gain_a_mask(proxy):
    def overwrite(stored):
        (proxy.root / "report.md").write_text(stored)
        return proxy.call("write_file", {"path": "report.md", "content": "Call [REDACTED]."})

    proxy.edit_policy("rules: [{id: masks, redact: [{regex: '555-[0-9]+'}, {field: phone}]}]", "masks.yaml")
    try:
        assert not overwrite("Call Mara.").get("isError")
        assert {receipt(overwrite(text))["code"] for text in ("Call 555-0100.", "phone: 1")} == {"WOULD_STORE_MASK"}
    finally:
        proxy.edit_policy("rules: []", "masks.yaml")


def test_a_mask_is_not_written_over_the_secret_that_it_hid(proxy):
    (proxy.root / "setup.md").write_text(f"The key is {proxy.key}.")
    masked = text_of(proxy.call("read_file", {"path": "setup.md"}))
    assert (
        receipt(proxy.call("write_file", {"path": "setup.md", "content": f"{masked} More."}))["code"]
        == "WOULD_STORE_MASK"
    )
    assert proxy.key in (proxy.root / "setup.md").read_text()
    for path, content in [("other.md", masked), ("other.md", masked * 2), ("setup.md", "No key.")]:
        assert not proxy.call("write_file", {"path": path, "content": content}).get("isError")


def test_the_quota_covers_all_of_an_administrators_sites_and_holds_in_a_race(start_proxy):
    proxy = start_proxy(sites={"blog": {"root": "sites/blog", "backends": ["files"]}})
    proxy.command("accounts", "add", "admin", "--site", "blog", "--role", "owner", "--execute")
    proxy.edit_policy((proxy.folder / "policies/sizes.yaml").read_text().replace("1073741824", "1000"), "sizes.yaml")
    blog = {"url": f"{proxy.base_url}/mcp/blog", "key": proxy.issue_key(site="blog")}
    assert not proxy.call("write_file", {"path": "post.txt", "content": "a" * 500}, **blog).get("isError")

    with ThreadPoolExecutor(16) as pool:
        list(
            pool.map(
                lambda number: proxy.call("write_file", {"path": f"{number}.txt", "content": "a" * 100}), range(16)
            )
        )
    assert len(list(proxy.root.iterdir())) <= 5
    results = [proxy.call("write_file", {"path": f"{number}.txt", "content": "a" * 100}) for number in range(16, 22)]
    assert (len(list(proxy.root.iterdir())), receipt(results[-1])["rule"]) == (5, "sizes.quota")
    assert not proxy.call("write_file", {"path": "post.txt", "content": "b" * 500}, **blog).get("isError")


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        (
            {"headers": {"HOST": "a", "X_Forwarded_For": "a", "x-Real-ip": "a", "Accept": "b"}},
            {"headers": {"Accept": "b"}},
        ),
        ({"headers": ["Forwarded: a", ["True-Client-IP", "a"], "Accept: b"]}, {"headers": ["Accept: b"]}),
        ({"headers": [{"name": "CF-Connecting-IP", "value": "a"}]}, {"headers": []}),
        ({"requests": [{"headers": {"Host": "a"}}, {"other": 1}]}, {"requests": [{"headers": {}}, {"other": 1}]}),
    ],
)
async def test_client_address_headers_are_stripped_from_arguments(proxy, sent, kept):
    async with proxy.client() as client:
        assert json.loads(text_of(await client.call_tool("echo", sent))) == kept


@pytest.mark.parametrize("headers", [{"Accept": "b\r\nHost: a"}, {"Host ": "a"}, "Host: a"])
def test_a_header_that_could_hide_another_is_refused(proxy, headers):
    assert receipt(proxy.call("echo", {"headers": headers}))["rule"] == "baseline.content"


def test_rows_are_capped(proxy):
    assert not proxy.call("echo", {"rows": [{}, {}]}).get("isError")
    assert receipt(proxy.call("echo", {"rows": [{}, {}, {}]}))["rule"] == "up.rows"


def test_a_shadow_rule_changes_nothing(proxy):
    assert text_of(proxy.call("look")) == "{}"


def test_the_log_holds_changes_and_failures_and_no_body(proxy):
    key = proxy.issue_key("writer")
    proxy.call("write_file", {"path": "diary.txt", "content": "private words"}, key=key)
    proxy.call("read_file", {"path": "diary.txt"}, key=key)
    proxy.call("look", key=key)
    proxy.tool_names(key=key)
    proxy.call("echo", {"url": "https://example.com/private?words"}, key=key)
    denial = receipt(proxy.call("read_file", {"path": "../outside"}, key=key))
    proxy.call("read_file", {"path": "absent.txt"}, key=key)
    proxy.call("write_file", {"path": "a.txt", "content": ["private words"]}, key=key)
    proxy.post("tools/call", key=key, body=b"private words")

    entries = log_of(proxy, "writer")
    assert [(entry["name"], entry["target"], entry["outcome"], entry["rule"]) for entry in entries] == [
        ("write_file", "diary.txt", "started", "files.use"),
        ("write_file", "diary.txt", "ok", "files.use"),
        ("echo", "example.com", "started", "up.use"),
        ("echo", "example.com", "ok", "up.use"),
        ("read_file", "../outside", "denied", "baseline.path"),
        ("read_file", "absent.txt", "failed", "files.use"),
        ("write_file", "", "invalid", ""),
        ("", "", "invalid", ""),
    ]
    assert {entry["policy_version"] for entry in entries} == {proxy.policy_version()}
    assert entries[4]["decision_id"] == denial["decision_id"]
    assert "private" not in json.dumps(entries)
    proxy.command("audit", "verify")


def test_a_change_is_on_disk_before_it_runs(proxy, upstream):
    upstream.change = lambda: text_result([entry["outcome"] for entry in log_of(proxy, "early")])
    assert text_of(proxy.call("change", key=proxy.issue_key("early"))) == '["started"]'


def test_nothing_changes_while_the_log_cannot_be_written(start_proxy):
    proxy = start_proxy()
    allow = refuse_writes(proxy.folder / ".callgate", "activity", "INSERT")
    assert receipt(proxy.call("write_file", {"path": "a.txt", "content": ""}))["code"] == "LOG_UNAVAILABLE"
    assert json.loads(text_of(proxy.call("list_files"))) == {"entries": []}
    run_sql(proxy.folder / ".callgate", allow)
    assert not proxy.call("write_file", {"path": "a.txt", "content": ""}).get("isError")


def test_a_flood_of_bad_keys_leaves_few_entries(start_proxy):
    proxy = start_proxy()
    before = len(log_of(proxy)), proxy.log
    for number in range(500):
        assert (
            proxy.post("tools/list", key=f"cgk_{number:044}", url=f"{proxy.base_url}/mcp/site{number}").status_code
            == 401
        )
    assert proxy.log == before[1]
    proxy.stop()
    assert 0 < len(log_of(proxy)) - before[0] < 70
    assert "440 more refused requests" in log_of(proxy, "")[60]["target"]


def test_an_edit_goes_live_and_a_broken_one_leaves_the_last_good_policy_serving(start_proxy):
    proxy = start_proxy()
    with proxy.stream("subscriptions/listen", {"notifications": {"toolsListChanged": True}}) as stream:
        next(stream)
        proxy.edit_policy("rules: [{id: closed, tools: [list_files], effect: deny}]")
        assert next(stream)["method"] == "notifications/tools/list_changed"
    (proxy.folder / "policies/extra.yaml").write_text("rules:\n  - id: closed\n    efect: deny\n")
    eventually(lambda: "extra.yaml:3:5: Unknown field `efect`. Did you mean `effect`?" in proxy.log)
    assert receipt(proxy.call("list_files"))["rule"] == "closed"
    assert "does not load" in proxy.http.get(f"{proxy.base_url}/readyz").text
    (proxy.folder / "policies/extra.yaml").unlink()
    eventually(lambda: not proxy.call("list_files").get("isError"))


def test_with_an_opa_server_rego_runs_there_and_its_absence_denies(start_proxy):
    with opa_server() as opa:
        proxy = start_proxy(opa={"url": opa.url}, policy=ALLOW_ALL)
        (proxy.root / "a.png").touch()
        assert receipt(proxy.call("move_file", {"source": "a.png", "destination": "a.js"}))["rule"] == "assets.rename"
        assert not proxy.call("move_file", {"source": "a.png", "destination": "b.png"}).get("isError")
    assert receipt(proxy.call("move_file", {"source": "b.png", "destination": "c.png"}))["rule"] == "rego.error"
    assert not proxy.call("list_files").get("isError")
