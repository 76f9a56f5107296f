"""What a build leaves behind: its `outputs` in the site, and its `keep` in the state. Everything here blocks."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from callgate_backends.commands.copies import Copier, Stamp, entries_at, is_within, listing_of, size_of, stamp_of
from callgate_backends.commands.run import Run
from callgate_backends.files import paths, tree
from callgate_backends.files.changes import Change, sole_writer
from callgate_backends.files.paths import Parts, show
from callgate_backends.files.usage import Usage
from callgate_backends.toolkit import ToolError

_NAMES_SHOWN = 20


class Outputs:
    """Made once the build has ended. It raises ToolError then, before the site is touched, if they will not do."""

    def __init__(self, run: Run, built: Path) -> None:
        self._run, self._built = run, built
        self._tops = [paths.parse(path) for path in run.command.outputs]
        self._made = {entry.parts: stamp_of(entry) for entry in entries_at(built, self._tops)}
        concerned = [parts for parts in self._made | run.given if is_within(parts, self._tops) and _can_be_named(parts)]
        self._writable = run.open_to("write_file", concerned)
        self._stored = {  # no link: the site's own web server might follow it
            parts: stamp
            for parts, stamp in self._made.items()
            if parts in self._writable and stamp.kind in ("file", "folder")
        }
        if size_of(self._stored) > run.command.output_mb * 2**20:
            message = f"The outputs are over {run.command.output_mb} MB. An operator can raise the build's `output_mb`."
            raise ToolError("OUTPUT_TOO_LARGE", message)
        for parts in (parts for parts, stamp in self._stored.items() if stamp.kind == "file"):
            run.check()
            if run.masks.finds(_read(built, parts)):
                raise ToolError("SECRET_IN_OUTPUT", f"`{show(parts)}` holds one of the site's secrets.")

    def store(self, usage: Usage) -> dict[str, Any]:
        with sole_writer(self._run.root), Change(self._run.root, usage, durable=False) as change:
            return self._store(change)

    def _store(self, change: Change) -> dict[str, Any]:
        """It removes only what the build was given and has removed, so nothing that it could not see."""
        run, written, removed = self._run, 0, 0
        for parts, stamp in reversed(run.given.items()):
            if parts in self._writable and self._made.get(parts, Stamp("missing")).kind != stamp.kind:
                run.check()
                with suppress(ToolError), tree.find(run.root, parts) as entry:
                    if stamp_of(entry) == stamp:  # or somebody has edited it meanwhile
                        change.delete(parts)
                        removed += stamp.kind == "file"
        for parts, stamp in self._stored.items():
            run.check()
            if stamp.kind == "folder":
                change.make_folder(parts)
            elif not self._is_untouched(parts, stamp) and (content := _read(self._built, parts)) != self._now(parts):
                change.write(parts, [content])
                written += 1
        left_out = [show(parts).encode(errors="replace").decode() for parts in self._made if parts not in self._stored]
        counts: dict[str, Any] = {"files_written": written, "files_removed": removed}
        return counts | ({"left_out": list(map(run.masks.hide_text, left_out[:_NAMES_SHOWN]))} if left_out else {})

    def _is_untouched(self, parts: Parts, stamp: Stamp) -> bool:
        given = self._run.given.get(parts)
        return bool(given and (given.kind, given.size, given.modified) == ("file", stamp.size, stamp.modified))

    def _now(self, parts: Parts) -> bytes | None:
        with suppress(ToolError):
            return _read(self._run.root, parts)
        return None


def keep(run: Run, built: Path) -> None:
    for name in run.command.keep:
        listing = listing_of(built, [top := paths.parse(name)], hard_links=True)
        if size_of(listing) > run.command.space_mb * 2**20:  # holes and hard links took no room in the sandbox
            raise ToolError("OUTPUT_TOO_LARGE", f"`{name}` is over {run.command.space_mb} MB, so it is not kept.")
        draft, place = run.kept_folder.with_name("draft"), run.kept_folder / top[0]
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            if is_folder := listing.get(top) == Stamp("folder"):
                Copier(built, draft, None, run.check).copy(listing)
            with suppress(FileNotFoundError):
                place.rename(draft / f"{top[0]}.old")
            if is_folder:
                (draft / top[0]).rename(place)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _can_be_named(parts: Parts) -> bool:
    with suppress(ToolError):
        return paths.parse(show(parts)) == parts
    return False


def _read(root: Path, parts: Parts) -> bytes:
    with tree.find(root, parts) as entry:
        return tree.read(entry)
