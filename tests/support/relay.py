"""A loopback relay in front of the tests' PostgreSQL. It counts round trips, adds latency, and can fall silent."""

import select
import socket
import threading
import time
from contextlib import closing, contextmanager, suppress

from psycopg.conninfo import conninfo_to_dict


class Relay:
    def __init__(self, url, latency):
        given = conninfo_to_dict(url)
        self._server, self._latency = f"{given['host']}/.s.PGSQL.{given.get('port', 5432)}", latency
        self._listener = socket.create_server(("127.0.0.1", 0))
        login = ":".join(given[part] for part in ("user", "password") if part in given)
        self.url = f"postgresql://{login}@127.0.0.1:{self._listener.getsockname()[1]}/{given['dbname']}"
        self.round_trips = 0
        self.is_cut = False  # as a network is: nothing arrives, and nothing is closed
        self._is_closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._is_closed = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, client):
        with suppress(OSError), client, socket.socket(socket.AF_UNIX) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.connect(self._server)
            last = server
            while not self._is_closed:
                for source in select.select([client, server], [], [], 0.1)[0]:
                    if self.is_cut:
                        time.sleep(0.02)
                        break
                    if not (data := source.recv(1 << 20)):
                        return
                    if source is client and last is server:
                        self.round_trips += 1
                        time.sleep(self._latency)
                    last = source
                    (server if source is client else client).sendall(data)


@contextmanager
def relayed(url, latency=0.0):
    with closing(Relay(url, latency)) as relay:
        yield relay
