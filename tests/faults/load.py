"""The callers. Each keeps to one kind of call, so that a part that hangs holds up only those who need it."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.faults.client import DOORS, Call, Client
from tests.faults.evidence import KINDS, UPSTREAMS, Run
from tests.faults.stage import ACCOUNTS, LOCAL_SITE

_PAUSE_SECONDS = 0.3  # at most, between a caller's calls
_RUN_SECONDS = 0.08  # at most, from a run to its answer
_LONG_RUN_SECONDS = 0.3  # for the calls that are repeated, so that many faults strike one
_REPLACED = [f"replaced-{number}" for number in range(3)]
_FILE_CLOCK_SECONDS = 0.02  # a file's time comes from a coarse clock, and can be this early


def content_of(call_id):
    """A file's first line says what all of it must be."""
    return f"{call_id}\n" * (2000 if call_id.startswith("replaced") else 10) + "end\n"


def is_whole(content):
    return content == content_of(content.partition("\n")[0])


class Load:
    def __init__(self, stage, evidence, seed):
        self.client, self.entrances = Client(stage.keys, stage.cookie, evidence.attempts), stage.entrances
        self.consoles = itertools.cycle(self.entrances)
        self.ended, self.threads = threading.Event(), ThreadPoolExecutor(100)
        self._stage, self._evidence, self._seed, self._work = stage, evidence, seed, []

    def start(self):
        spare = Caller(self, "read", "spare")
        for node in self.entrances:  # so that there is a remembered key to forget
            self.client.call(node, "modern", spare.new_call("look", account="spare"))
        self._stage.revoke_spare_key()
        kinds = [*(kind for kind in KINDS if kind != "approval_form"), "approved", "paid", "idempotent"]
        callers = [Caller(self, kind, f"{self._seed}.{number}") for number, kind in enumerate(kinds)]
        self._work = [self.threads.submit(work) for work in [*(one.run for one in callers), self._watch_files]]

    def stop(self):
        """Returns once every call has its answer."""
        self.ended.set()
        self.threads.shutdown()
        for work in self._work:
            work.result()
        for path in self._stage.root.glob("new_file-*"):
            self._evidence.runs.append(Run(path.name, path.stat().st_mtime + _FILE_CLOCK_SECONDS))
        self._look_at(self._stage.root.glob("[!.]*"))

    def _watch_files(self):
        while not self.ended.wait(0.05):
            self._look_at(self._stage.root.glob("replaced-*"))

    def _look_at(self, files):
        for path in files:
            content = path.read_text()
            if (
                not is_whole(content)
                and (torn := f"{path.name} had {len(content)} bytes") not in self._evidence.torn_files
            ):
                self._evidence.torn_files.append(torn)


class Caller:
    def __init__(self, load, kind, seed):
        self._load, self._kind, self._random = load, kind, random.Random(seed)
        self._ids = (f"{kind}-{seed}-{number}" for number in itertools.count())
        self._entrances = itertools.cycle(load.entrances)

    def run(self):
        simple = {"read": "look", "vetted": "vet", "denied": "vet"}
        while self._goes_on():
            if self._kind in simple:
                self._send(self.new_call(simple[self._kind]))
            elif self._kind in UPSTREAMS:
                self._send(self.new_call("change", self._kind))
            else:
                getattr(self, f"_{self._kind}")()

    def new_call(self, tool, upstream=None, account=None, **more):
        call_id, upstream = next(self._ids), upstream or self._random.choice(UPSTREAMS[:2])
        holder = (
            (LOCAL_SITE, ACCOUNTS[0]) if "stdio" in upstream else ("demo", account or self._random.choice(ACCOUNTS))
        )
        arguments = {"id": call_id, "seconds": round(self._random.uniform(0, _RUN_SECONDS), 3), **more}
        return Call(call_id, *holder, f"{upstream}_{tool}", arguments)

    def _session(self):
        self._send(self.new_call("change", self._random.choice(UPSTREAMS)), "legacy")

    def _new_file(self):
        call_id = next(self._ids)
        self._write(call_id, call_id)

    def _replaced_file(self):
        self._write(next(self._ids), self._random.choice(_REPLACED))

    def _write(self, call_id, path):
        self._send(Call(call_id, LOCAL_SITE, ACCOUNTS[0], "write_file", {"path": path, "content": content_of(call_id)}))

    def _revoked(self):
        self._send(self.new_call("change", account="spare"))

    def _paid(self):
        self._send(self.new_call("buy", maxCredits=3, fail=self._random.random() < 0.25))

    def _rationed(self):
        self._at_once([self.new_call("ration", seconds=0) for _ in range(3)])

    def _stocked(self):
        """Many while there is room, so that even a slow machine uses it up."""
        if self._send(self.new_call("draw"))[0] == "ok":
            self._at_once([self.new_call("draw") for _ in range(6)])

    def _idempotent(self):
        call = self.new_call("order", maxCredits=3, seconds=_LONG_RUN_SECONDS)
        call.arguments["idempotencyKey"] = call.id
        self._repeat_until(call, {"replayed", "OUTCOME_UNKNOWN"})

    def _approved(self):
        call = self.new_call("release", seconds=_LONG_RUN_SECONDS)
        if not (url := self._send(call)[1].get("approval_url")):
            return
        approve = partial(self._load.client.approve, call_id=call.id, url=url)
        while approve(next(self._load.consoles)) not in ("ok", "no longer waiting"):
            if not self._goes_on():
                return
        self._repeat_until(call, {"APPROVAL_REQUIRED"})

    def _repeat_until(self, call, last_words):
        """Two copies race, through whatever befalls the proxy, until both hear that the call is over."""
        while not {*self._at_once([call, call])} <= last_words and self._goes_on():
            pass

    def _at_once(self, calls):
        sends = [
            partial(self._load.client.call, next(self._entrances), self._random.choice(DOORS), one) for one in calls
        ]
        with ThreadPoolExecutor(len(sends)) as threads:
            return [outcome for outcome, _ in threads.map(lambda send: send(), sends)]

    def _send(self, call, door=None):
        return self._load.client.call(next(self._entrances), door or self._random.choice(DOORS), call)

    def _goes_on(self):
        return not self._load.ended.wait(self._random.uniform(0, _PAUSE_SECONDS))
