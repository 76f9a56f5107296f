"""A real Valkey on a loopback port, for tests that stop and restart it. Others use the `redis_server` fixture.

with running_valkey(tmp_path / "valkey") as valkey:
    start_proxy(state={"url": new_database(postgres_server)}, redis={"url": valkey.url})
    valkey.stop(); valkey.start()     # on the same port, with what it last saved: valkey.client.save()
"""

import subprocess
from contextlib import contextmanager

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.programs import free_port, program
from tests.support.proxy import eventually


class Valkey:
    def __init__(self, folder, options):
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url, self._folder = f"redis://127.0.0.1:{self.port}", folder
        self._options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--logfile", "log", *options]
        self.client = redis.Redis("127.0.0.1", self.port, protocol=2, retry=Retry(NoBackoff(), 0))

    def start(self):
        self.process = subprocess.Popen([program("valkey-server"), *self._options], cwd=self._folder)
        eventually(self._answers)

    def stop(self):
        """As in a crash."""
        self.process.kill()
        self.process.wait()
        self.client.connection_pool.disconnect()

    def restart(self):
        self.stop()
        self.start()

    def _answers(self):
        assert self.process.poll() is None, (self._folder / "log").read_text()
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False


@contextmanager
def running_valkey(folder, *options):
    valkey = Valkey(folder, options)
    try:
        valkey.start()
        yield valkey
    finally:
        if hasattr(valkey, "process"):
            valkey.stop()
