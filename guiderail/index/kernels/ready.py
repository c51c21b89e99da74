"""Makes all the kernels ready to call."""

from __future__ import annotations

from guiderail.index.kernels import entries, filter_entries, jit  # noqa: F401 (importing one registers it)


def ready_kernels() -> None:
    """Load every kernel from the cache, or compile them all if this is the first time on this machine."""
    jit.make_ready()
