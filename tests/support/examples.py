"""Follows an example's README in a copy of its folder, as a newcomer would in two terminals."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.programs import REPOSITORY, SEARCH_PATH, free_port


class Terminal:
    def __init__(self, process):
        self.process, self.seen = process, ""

    def wait_for(self, pattern):
        """Reads on to the line that matches, and gives its last group, or else the match."""
        for line in self.process.stdout:
            self.seen += line
            if match := re.search(pattern, line):
                return match[match.lastindex or 0]
        raise AssertionError(f"It ended without {pattern!r}:\n{self.seen}")

    def finish(self):
        """All that it printed, once it has succeeded."""
        self.seen += self.process.stdout.read()
        assert self.process.wait() == 0, self.seen
        return self.seen


class Example:
    """Has what tests.support.console needs of a proxy. `steps` are the README's blocks of commands."""

    def __init__(self, stack, name, folder, changes):
        source, port = REPOSITORY / "examples" / name, free_port()
        left_by_a_run = [line.strip("/") for line in (source / ".gitignore").read_text().splitlines()]
        self.folder = shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns(*left_by_a_run))
        self.steps = re.findall(r"(?s)```sh\n(.*?)```", (source / "README.md").read_text())
        self.base_url, self._stack = f"http://127.0.0.1:{port}", stack
        path = os.pathsep.join([str(Path(sys.executable).parent), SEARCH_PATH])
        self.env = {**os.environ, "PATH": path}
        config = self.folder / "config.yaml"
        for old, new in {":8750": f":{port}", **changes}.items():
            assert old in config.read_text()
            config.write_text(config.read_text().replace(old, new))

    def type(self, commands):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        shell = ["bash", "-e", "-o", "pipefail", "-c", commands]
        process = subprocess.Popen(shell, cwd=self.folder, env=self.env, process_group=0, **output)
        self._stack.enter_context(process)
        self._stack.callback(_end, process)
        return Terminal(process)


def _end(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)


@contextmanager
def served_example(name, folder, changes):
    """Runs the README's first block, which starts the proxy. `changes` replace text in the config."""
    with ExitStack() as stack:
        example = Example(stack, name, folder, changes)
        proxy = example.type(example.steps[0])
        proxy.wait_for("MANAGER_PASSWORD")
        yield example
        _end(proxy.process)
        log = proxy.seen + proxy.process.stdout.read()
        assert "Traceback" not in log, log
