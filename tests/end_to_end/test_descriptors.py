"""No program that the proxy starts gets a descriptor of the proxy's."""

import os
import re
import shutil
import subprocess
from functools import partial

from tests.support.proxy import ALLOW_ALL
from tests.support.scripted import stdio_upstream


def test_upstreams_linters_and_git_get_only_their_own(start_proxy, tmp_path, monkeypatch):
    def spy(name, program):
        script = tmp_path / name
        script.write_text(f'#!/bin/sh\nls -l /proc/self/fd >>{script}.seen\nexec {program} "$@"\n')
        script.chmod(0o755)
        return str(script)

    upstream = stdio_upstream("both")
    upstream["command"] = spy("upstream", upstream["command"])
    spy("git", shutil.which("git"))
    site = {"root": "sites/demo", "backends": ["files", "git"], "linters": {"txt": [spy("linter", "true")]}}
    with (tmp_path / "from-the-shell").open("w") as inherited, monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", partial(subprocess.Popen, pass_fds=[inherited.fileno()]))
        proxy = start_proxy(
            upstreams={"up": upstream},
            policy=ALLOW_ALL,
            sites={"demo": {**site, "upstreams": ["up"]}},
            env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        )
    assert "count" in proxy.tool_names()
    proxy.call("write_file", {"path": "a.txt", "content": "a"})
    proxy.call("git_status", {})
    for name in "upstream", "linter", "git":
        seen = re.findall(r" (\d+) -> (.*)", (tmp_path / f"{name}.seen").read_text())
        assert {number for number, target in seen if not target.startswith("/proc/")} == {"0", "1", "2"}, (name, seen)
