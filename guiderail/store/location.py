"""Where a store may be, and where it goes if the user names no folder."""

from __future__ import annotations

import logging
import os
import re
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from guiderail.errors import StoreError

log = logging.getLogger(__name__)

_MOUNTS = Path("/proc/self/mounts")
_REMOTE_FILE_SYSTEMS = re.compile(
    r"nfs4?|cifs|smb3|smbfs|afs|ceph|lustre|gpfs|beegfs|fuse\.(sshfs|glusterfs|s3fs|gcsfuse)"
)
_TEMPORARY_FOLDERS = ("/var/tmp", "/tmp")  # The first outlives a restart.
_ADVICE = "choose a folder on a local disk (--data-dir, GUIDERAIL_DATA_DIR)"


def refuse_remote(path: Path) -> None:
    """LMDB's locks and memory map are not safe on a network file system, even from one host."""
    if problem := _why_remote(path):
        raise StoreError(f"{problem}; {_ADVICE}, and share snapshots between machines")


def default_folder() -> Path:
    """Return the user's cache folder, which may not exist yet, if a store can be there.

    Otherwise return a private folder among the temporary files, and log why. Each call finds the same one.
    """
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "guiderail")
    except RuntimeError:
        problem = "this user has no home"
    else:
        if not (problem := _why_unfit(cache)):
            return cache
    problems = [problem]
    for name in filter(None, (os.environ.get("TMPDIR"), *_TEMPORARY_FOLDERS)):
        parent = Path(os.path.realpath(name))
        try:
            if not (unfit := _why_unfit(parent) or _why_unsafe(parent)):
                folder = _private_folder(parent)
                log.warning("the store is in %s, because %s. To move it, %s", folder, problem, _ADVICE)
                return folder
        except OSError as error:
            unfit = f"{parent} cannot be used ({error.strerror})"
        problems.append(unfit)
    raise StoreError(f"there is no place for the store: {'; '.join(problems)}; {_ADVICE}")


def _why_remote(path: Path) -> str:
    place = Path(os.path.realpath(path))  # This comes first, as it makes an automounter mount a home.
    try:
        rows = [line.split() for line in _MOUNTS.read_text(errors="replace").splitlines()]
    except OSError:
        return ""
    systems = {Path(row[1].replace("\\040", " ")): row[2] for row in rows}
    system = next((systems[parent] for parent in (place, *place.parents) if parent in systems), "")
    if _REMOTE_FILE_SYSTEMS.fullmatch(system):
        return f"{path} is on a network file system ({system}), where LMDB is not safe"
    return ""


def _why_unfit(folder: Path) -> str:
    """Return why a store cannot be in a folder that may still have to be made, or "" if it can."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    is_writable = os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)
    return _why_remote(folder) or ("" if is_writable else f"{folder} cannot be written")


def _why_unsafe(parent: Path) -> str:
    """Return how another user could swap a folder of ours under `parent` for theirs, or "" if none could."""
    # Kubernetes gives an emptyDir mode 0777 with no sticky bit, but only its own pod can see it.
    is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    for folder in (parent, *parent.parents):
        status = folder.stat()
        if status.st_uid not in (0, os.geteuid()):
            return f"{folder} belongs to another user"
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if is_shared and not status.st_mode & stat.S_ISVTX and not is_in_pod:
            return f"other users can rename what is in {folder}"
    return ""


def _private_folder(parent: Path) -> Path:
    """Return this user's own folder. If something else has its usual name, that gets a random suffix."""
    name = f"guiderail-store-{os.geteuid()}"
    with suppress(FileExistsError):
        (parent / name).mkdir(mode=0o700)
    for folder in (parent / name, *sorted(parent.glob(f"{name}-*"))):
        with suppress(FileNotFoundError):
            status = folder.lstat()  # A symbolic link is not followed, so it fails the test.
            is_private = not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and is_private:
                return folder
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent))
