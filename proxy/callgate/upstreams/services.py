"""What every upstream needs of the proxy around it."""

from collections.abc import Callable
from dataclasses import dataclass

from callgate.calls.admission import Admission
from callgate.calls.attendance import Attendance
from callgate.calls.recording import Recorder
from callgate.calls.shaping import Shaper
from callgate.gates.keeper import Gates
from callgate.state.store import Store
from callgate.upstreams.task_book import TaskBook


@dataclass(frozen=True)
class Services:
    admission: Admission
    recorder: Recorder
    shaper: Shaper
    gates: Gates
    store: Store
    tasks: TaskBook
    announce: Callable[[str], None]  # tells clients that this upstream's lists have changed
    max_reply_bytes: int
    attendance: Attendance
