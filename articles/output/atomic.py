"""Atomic file replacement: a reader sees either the complete old content or the complete new."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on success, preserving its owner and mode.

    If `path` is a symbolic link, replace its target. Write directly to a device or a pipe.
    """
    old_stat = path.stat() if path.exists() else None
    if old_stat and not stat.S_ISREG(old_stat.st_mode):
        with path.open("wb") as file:
            yield file
        return
    target = path.resolve()
    temporary_path = target.with_name(f".newsdesk-{secrets.token_hex(8)}")
    try:
        with temporary_path.open("xb") as file:
            if old_stat:
                # Setting the group requires membership of it, and setting the owner requires root.
                with suppress(PermissionError):
                    os.fchown(file.fileno(), -1, old_stat.st_gid)
                    os.fchown(file.fileno(), old_stat.st_uid, -1)
                os.fchmod(file.fileno(), stat.S_IMODE(old_stat.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
