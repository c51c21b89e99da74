"""Children that do not outlive their parent."""

from __future__ import annotations

import os
import signal
import threading
import time

_ORPHAN_GRACE_SECONDS = 2.0


def exit_with_parent(parent_pid: int) -> None:
    """End this process soon after its parent ends, however that happens."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.25)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_ORPHAN_GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, name="parent-watch", daemon=True).start()
