"""What outlives a process: the SQL store, its migrations, and the activity log."""

LOCK_WAIT_SECONDS = 10


class StateError(Exception):
    """The state cannot be opened, read or written. The message is for the operator, and may name local paths."""


class UncertainCommitError(StateError):
    """The connection broke while a write was committing, so it may have been written."""
