"""The processes and disks that faults strike. All of this runs in the sandbox, and sees nothing outside it."""

import errno
import os
import pwd
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.programs import REPOSITORY, is_listening, program
from tests.support.site_programs import living

PATIENCE_SECONDS = 90  # for anything that should happen; only a run that fails waits this long
DISK_BYTES = 128 * 2**20
DISKS = ["proxy-disk", "postgres-disk"]


class StuckError(Exception):
    """The run cannot go on."""


def comes_true(condition, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def orphans():
    """The sandbox's first process adopts them."""
    return [one for one in living(psutil.Process(1).children()) if one.pid != os.getpid()]


def command_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Part:
    """A server on a fixed port, which is free because the sandbox has a network of its own."""

    def __init__(self, name, command, port, logs, clean_stop=signal.SIGTERM, hard_stop=signal.SIGKILL, **options):
        self.name, self.port, self.log = name, port, logs / f"{name}.log"
        self.clean_stop, self.hard_stop = clean_stop, hard_stop
        self.start_seconds, self.process = 0.0, None
        self._command, self._options = [str(word) for word in command], {"cwd": REPOSITORY, **options}

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def launch(self):
        self._launched = time.monotonic()
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)

    def settle(self):
        """Waits until it answers or has exited, and says whether it answers."""
        comes_true(lambda: not self.is_running or self._answers())
        return self.is_running and self._answers()

    def start(self):
        """Does nothing to one that runs. One that was already on its way out is started once it has gone."""
        if not (self.is_running and self.settle()):
            self.launch()
            if not self.settle():
                raise StuckError(f"{self.name} does not start: {self.log.read_text()[-500:]}")
        self.start_seconds = time.monotonic() - self._launched

    def stop(self, number):
        self.process.send_signal(number)
        if not comes_true(lambda: not self.is_running):
            raise StuckError(f"{self.name} does not end on {number.name}")

    def family(self):
        """Itself first."""
        return [first := psutil.Process(self.process.pid), *first.children(recursive=True)] if self.is_running else []

    def _answers(self):
        return is_listening(self.port)


class Postgres(Part):
    url = "postgresql://callgate@127.0.0.1:5432/postgres"

    def __init__(self, disk, logs):
        server, data, account = Path(program("postgres")).resolve(), disk / "data", {}
        data.mkdir(0o700)
        if os.geteuid() == 0:  # which PostgreSQL refuses to run as
            account = {"user": pwd.getpwnam("nobody").pw_uid}
            os.chown(data, account["user"], -1)
        options = ["--username=callgate", "--auth=trust", "--encoding=UTF8", "--locale=C", "--wal-segsize=1"]
        subprocess.run(
            [server.with_name("initdb"), *options, data], check=True, capture_output=True, cwd="/", **account
        )
        command = [server, "-D", data, "--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--port=5432"]
        command += ["--shared_buffers=16MB", "--min_wal_size=2MB", "--max_wal_size=16MB"]
        super().__init__("PostgreSQL", command, 5432, logs, signal.SIGINT, signal.SIGQUIT, cwd="/", **account)

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True
        return False


class Disk:
    def __init__(self, folder):
        size = os.statvfs(folder)
        if not folder.is_mount() or size.f_blocks * size.f_frsize > DISK_BYTES:
            raise StuckError(f"{folder} is not a small file system of this run's own, so it must not be filled")
        self.folder, self._filler = folder, folder / "filler"

    def fill(self):
        """Call it again and again, since others free some room."""
        size = os.statvfs(self.folder)
        with self._filler.open("ab") as filler:
            try:
                if size.f_bavail:
                    os.posix_fallocate(filler.fileno(), filler.tell(), size.f_bavail * size.f_frsize)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self):
        self._filler.unlink()
