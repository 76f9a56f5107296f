"""The site's own `.git`, as a folder. Everything here blocks."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from callgate_backends.toolkit import ToolError

_MAX_SETTINGS_BYTES = 2**20
_HEAD = re.compile(rb"(ref: refs/heads/\S+|[0-9a-f]{40})\s*")
_OTHER_FORMAT = re.compile(rb"(?im)^\s*(objectformat\s*=\s*sha256|refstorage\s*=\s*reftable)")
_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
_USED = {"HEAD", "config", "index", "info", "logs", "objects", "packed-refs", "refs", "shallow"}


def checked_head(folder: Path) -> str:
    """What its HEAD file says. Raises ToolError if using the repository would reach outside it."""
    if folder.is_symlink() or not folder.is_dir():
        raise _unusable("`.git` is a file or a link, as in a linked work tree or a submodule")
    with os.scandir(folder) as entries:
        used = [entry for entry in entries if entry.name in _USED]
    for entry in _with_contents(used):
        if not (entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False)):
            raise _unusable("`.git` holds a symbolic link or a special file")
    if (folder / "objects/info/alternates").exists():
        raise _unusable("it borrows objects from another one, through `objects/info/alternates`")
    if _OTHER_FORMAT.search(_start_of(folder / "config")):
        raise _unusable("it uses SHA-256 or reftable")
    if not (head := _HEAD.fullmatch(_start_of(folder / "HEAD"))):
        raise _unusable("its HEAD is missing or damaged")
    return os.fsdecode(head[1])


def require_at_rest(folder: Path, head: str) -> None:
    if not head.startswith("ref: ") or any((folder / name).exists() for name in _UNFINISHED):
        message = "The repository is on no branch, or in the middle of a merge or rebase. Ask a person to finish that."
        raise ToolError("REPOSITORY_BUSY", message)


def history_bytes(folder: Path) -> int:
    total = 0
    with suppress(OSError), os.scandir(folder) as entries:
        objects = [entry for entry in entries if entry.name == "objects" and not folder.is_symlink()]
        for entry in _with_contents(objects):
            with suppress(OSError):  # git has packed it meanwhile
                total += entry.stat().st_size if entry.is_file(follow_symlinks=False) else 0
    return total


def _with_contents(entries: list[os.DirEntry[str]]) -> Iterator[os.DirEntry[str]]:
    while entries:
        yield (entry := entries.pop())
        if entry.is_dir(follow_symlinks=False):
            with suppress(FileNotFoundError), os.scandir(entry) as inner:
                entries += inner


def _start_of(path: Path) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(_MAX_SETTINGS_BYTES)
    return b""


def _unusable(cause: str) -> ToolError:
    return ToolError("REPOSITORY_UNUSABLE", f"The site's repository is not used: {cause}. Tell the site's operator.")
