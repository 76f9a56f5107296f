import asyncio
import os
import threading
from contextlib import contextmanager

import pytest

from callgate_backends import ToolError, open_backend
from tests.support.sites import resources


class Site:
    """A files backend called as the proxy calls it, with a folder beside its root that it must never reach."""

    def __init__(self, folder, runner, linters=None):
        self.root, self.outside, self.run = folder / "site", folder / "site-other", runner.run
        self.backend = open_backend("files", resources(self.root, linters=linters or {}))
        self.outside.mkdir()
        (self.outside / "secret.txt").write_text("secret")

    def call(self, tool, **arguments):
        return self.run(self.backend.call(tool, arguments))

    def attempt(self, tool, **arguments):
        """The result, or the error."""
        try:
            return self.call(tool, **arguments)
        except ToolError as error:
            failure = error
        assert str(self.root.parent) not in failure.message
        return failure

    def refusal(self, tool, **arguments):
        """`CODE: message` of a call that must fail and change nothing."""
        before = self.snapshot()
        error = self.attempt(tool, **arguments)
        assert isinstance(error, ToolError), error
        assert self.snapshot() == before
        return f"{error.code}: {error.message}"

    def read(self, path):
        return self.call("read_file", path=path)["content"][0]["text"]

    def listed(self, **arguments):
        return [entry["path"] for entry in self.call("list_files", **arguments)["structuredContent"]["entries"]]

    def stored_bytes(self):
        return self.run(self.backend.stored_bytes())

    def put(self, path, content=b""):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(content)

    def snapshot(self):
        return {path: path.is_file() and path.read_bytes() for path in self.root.parent.rglob("*")}

    def outside_is_untouched(self):
        return {path.name: path.read_text() for path in self.outside.iterdir()} == {"secret.txt": "secret"}


@pytest.fixture(scope="module")
def new_site(tmp_path_factory):
    with asyncio.Runner() as runner:
        yield lambda linters=None: Site(tmp_path_factory.mktemp("files"), runner, linters)


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture
def racing():
    """Repeats a step in another thread for the length of a `with` block."""

    @contextmanager
    def race(step):
        stop = threading.Event()

        def repeat():
            while not stop.is_set():
                step()

        thread = threading.Thread(target=repeat)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    return race


@pytest.fixture
def just_before(monkeypatch):
    """Runs a step once, as the backend is about to call `os.NAME`."""

    def arrange(name, step):
        real = getattr(os, name)

        def once(*arguments, **options):
            monkeypatch.setattr(os, name, real)
            step()
            return real(*arguments, **options)

        monkeypatch.setattr(os, name, once)

    return arrange
