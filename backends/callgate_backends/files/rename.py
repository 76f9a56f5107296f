"""A rename that never overwrites, which `os` does not offer."""

import ctypes
import errno
import os
import sys
from contextlib import suppress

from callgate_backends.files.tree import Entry

# RENAME_EXCL in macOS's <stdio.h>, RENAME_NOREPLACE in <linux/fs.h>.
_FUNCTION, _FLAG = ("renameatx_np", 4) if sys.platform == "darwin" else ("renameat2", 1)
_exclusive_rename = getattr(ctypes.CDLL(None, use_errno=True), _FUNCTION, None)


def rename_to_new_name(source: Entry, target: Entry) -> None:
    """Raises FileExistsError if the target's name is taken, however lately."""
    if _exclusive_rename is not None:
        names = source.folder, os.fsencode(source.name), target.folder, os.fsencode(target.name)
        if _exclusive_rename(*names, _FLAG) == 0:
            return
        if (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
            raise OSError(code, os.strerror(code))
    # NFS and some C libraries lack that call. There, claim the name first, by a step that fails if it is taken.
    if source.kind == "folder":
        os.mkdir(target.name, dir_fd=target.folder)
        try:
            os.rename(source.name, target.name, src_dir_fd=source.folder, dst_dir_fd=target.folder)
        except OSError:
            with suppress(OSError):
                os.rmdir(target.name, dir_fd=target.folder)
            raise
    else:
        os.link(source.name, target.name, src_dir_fd=source.folder, dst_dir_fd=target.folder, follow_symlinks=False)
        os.unlink(source.name, dir_fd=source.folder)
