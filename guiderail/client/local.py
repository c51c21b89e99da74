"""Both services as children of this process, behind a client."""

from __future__ import annotations

import os
import secrets
import weakref
from contextlib import ExitStack

from guiderail.client.asynchronous import AsyncClient
from guiderail.client.blocking import Client
from guiderail.errors import ServiceError
from guiderail.service.extras import require_sampler_extra
from guiderail.service.processes import load_sampler, spell_flags, start_indexer


def local(model: str | os.PathLike[str] | None = None, **flags: object) -> LocalClient:
    """Start an indexer and a sampler, and return their client once the model has loaded.

    They end when it is closed, when its `with` block ends, or with this process. `async with` gives an
    `AsyncClient`.

    Args:
        model: A hub id or a folder.
        flags: `data_dir`, and any flag of `guiderail-sampler`: `dtype="int8"` is `--dtype int8`.
    """
    require_sampler_extra()
    return LocalClient({"model": model, **flags})


def _end(services: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        services.close()


class LocalClient(Client):
    def __init__(self, flags: dict[str, object]) -> None:
        self._token = token = secrets.token_urlsafe()  # these services are this client's alone
        level = flags.pop("log_level", None) or os.environ.get("GUIDERAIL_LOG_LEVEL") or "warning"
        shared = {"log_format": "text", "log_level": level, "drain_seconds": 0}
        indexer_flags = spell_flags(shared | {"data_dir": flags.pop("data_dir", None)})
        with ExitStack() as services:
            indexer = services.enter_context(start_indexer(indexer_flags, token))
            self._sampler = load_sampler(spell_flags(shared | flags), token, indexer, token)
            services.callback(self._sampler.kill)  # it has nothing to save, and torch takes seconds to unload
            super().__init__(self._sampler.address, token=token, timeout=None)
            self._end = weakref.finalize(self, _end, services.pop_all(), os.getpid())

    def close(self) -> None:
        """Cancel running calls, and end the services."""
        super().close()
        self._end()

    def __exit__(self, *raised: object) -> None:
        try:
            if isinstance(raised[1], ServiceError) and self._end.alive:
                self._sampler.require_running()  # its death, if that is the cause, says more
        finally:
            self.close()

    async def __aenter__(self) -> AsyncClient:
        self._twin = AsyncClient(self._sampler.address, token=self._token, timeout=None)
        return self._twin

    async def __aexit__(self, *raised: object) -> None:
        try:
            await self._twin.close()
        finally:
            self.__exit__(*raised)
