"""What every upstream needs of the proxy around it."""

from dataclasses import dataclass

from callgate.calls.admission import Admission
from callgate.calls.recording import Recorder
from callgate.calls.shaping import Shaper
from callgate.state.store import Store
from callgate.upstreams.task_book import TaskBook


@dataclass(frozen=True)
class Services:
    admission: Admission
    recorder: Recorder
    shaper: Shaper
    store: Store
    tasks: TaskBook
    max_reply_bytes: int
