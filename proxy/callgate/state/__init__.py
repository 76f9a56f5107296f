"""What outlives a process: the SQL store, its migrations, and the activity log."""


class StateError(Exception):
    """The state cannot be opened, read or written. The message is for the operator, and may name local paths."""
