"""uvloop ignores `close_fds`, so its children would get every inheritable descriptor of ours."""

import os
from contextlib import suppress


def close_others_at_exec() -> None:
    """A `preexec_fn` that leaves a child only its standard streams."""
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208 - as little as can be runs after a fork
        if descriptor > 2:
            with suppress(OSError):  # the listing's own is closed already
                os.set_inheritable(descriptor, False)
