"""The examples for the official servers: their tests, the servers' real tool lists, and real calls."""

import shutil
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import trustme
import yaml

from tests.support.official import official_server, run_policy
from tests.support.programs import REPOSITORY, program
from tests.support.proxy import Proxy, receipt, text_of


@contextmanager
def serving(name, folder, server, replacements):
    """A copy of the example, with the installed server and this test's own folders or hosts."""
    example = REPOSITORY / "examples" / name
    run_policy(example, "check --strict")
    run_policy(example, f"report --min 100 -o {folder}.html")
    ((upstream, settings),) = yaml.safe_load((example / "config.yaml").read_text())["upstreams"].items()
    pinned = next(arg for arg in settings["args"] if "server-" in arg)
    assert pinned in (REPOSITORY / "scripts/install-programs").read_text()
    proxy = Proxy(folder, upstreams={upstream: server}, backends=[])
    shutil.rmtree(folder / "policies")
    for part in ("policies", "tool-schemas"):
        shutil.copytree(example / part, folder / part)
    policy = folder / f"policies/{upstream}.yaml"
    for old, new in replacements.items():
        policy.write_text(policy.read_text().replace(old, str(new)))
    assert run_policy(folder, "check --live --json")["errors"] == []
    proxy.start()
    try:
        yield proxy
    finally:
        proxy.http.close()
        proxy.stop()


def test_filesystem(tmp_path):
    (drafts := tmp_path / "project/drafts").joinpath("team/reviews").mkdir(parents=True)
    (drafts / ".env").write_text("KEY=1")
    (drafts / "id_rsa").write_text("KEY=1")
    (drafts / "out").symlink_to(drafts.parent)
    server = official_server("filesystem", drafts.parent)
    with serving("filesystem", tmp_path / "proxy", server, {"/srv/project": drafts.parent}) as proxy:

        def move(source, destination):
            return proxy.call("move_file", {"source": f"{drafts}/{source}", "destination": f"{drafts}/{destination}"})

        proxy.call("write_file", {"path": f"{drafts}/a.md", "content": "Hello"})
        move("a.md", "b.md")
        assert text_of(proxy.call("read_text_file", {"path": f"{drafts}/b.md"})) == "Hello"
        assert receipt(move(".env", "env.txt"))["rule"] == "project.no-secrets"
        for spelling in (".env/", ".ENV", "./.env", "out/drafts/.env", "id_rsa", 'id_rsa"', "id_rsa'", "id_rsa "):
            assert "KEY=1" not in str(proxy.call("read_text_file", {"path": f"{drafts}/{spelling}"}))
        assert receipt(move("team", "open"))["rule"] == "project.around-private"
        assert receipt(move("b.md", "out/b.md"))["rule"] == "project.only-drafts"
    assert sorted(path.name for path in drafts.iterdir()) == [".env", "b.md", "id_rsa", "out", "team"]


def test_git(tmp_path):
    def git(*words):
        return subprocess.check_output([program("git"), "-C", repository, *words], text=True)

    (repository := tmp_path / "repo").mkdir()
    git("init", "--quiet")
    (repository / "a.py").write_text("pass\n")
    (repository / ".env").write_text("KEY=1")
    replacements = {"/srv/repo": repository, "mon-fri, hours: 09:00-18:00": "mon-sun"}  # its own tests hold the hours
    server = official_server("git", "--repository", repository)
    with serving("git", tmp_path / "proxy", server, replacements) as proxy:
        ann, sam = proxy.issue_key("ann"), proxy.issue_key("sam")

        def call(key, tool, **arguments):
            return proxy.call(tool, {"repo_path": str(repository), **arguments}, key=key)

        assert receipt(call(ann, "git_add", files=["."]))["rule"] == "repo.named-files"
        call(ann, "git_add", files=["a.py"])
        assert receipt(call(sam, "git_commit", message="By Sam"))["rule"] == "default"
        call(ann, "git_commit", message="By Ann")
        assert "By Ann" in text_of(call(sam, "git_log"))
        assert receipt(call(ann, "git_reset"))["status"] == "approval_required"
        assert (len(proxy.tool_names(key=ann)), len(proxy.tool_names(key=sam)), proxy.tool_names()) == (12, 7, [])
    assert git("ls-files") == "a.py\n"


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: text/plain\r\n\r\nHello")


def test_fetch(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost", "127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(trusted := str(tmp_path / "ca.pem"))
    server = official_server("fetch", "--allow-private-ips", "--ignore-robots-txt", env={"SSL_CERT_FILE": trusted})
    with HTTPServer(("127.0.0.1", 0), Page) as site:
        site.socket, site.asked, port = tls.wrap_socket(site.socket, server_side=True), [], site.server_port
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        with serving("fetch", tmp_path / "proxy", server, {"docs.python.org": "localhost", "443": port}) as proxy:
            assert "Hello" in text_of(proxy.call("fetch", {"url": f"https://localhost:{port}/listed"}))
            for url in (f"http://localhost:{port}/plain", f"https://127.0.0.1:{port}/unlisted"):
                assert receipt(proxy.call("fetch", {"url": url}))["rule"] == "web.listed-domains"
            prompt = proxy.post("prompts/get", {"name": "fetch", "arguments": {"url": f"https://127.0.0.1:{port}/"}})
            assert prompt.json()["error"]["data"]["rule"] == "web.no-prompt"
        site.shutdown()
    assert site.asked == ["/listed"]
