"""The tries of one call, under its one deadline. Nothing below this repeats a call that a server has seen.

    UNAVAILABLE    The next replica is tried at once. After as many tries as there are replicas, the call
                   pauses and starts over, `retries` times.
    a full queue   The call waits its turn in the client's `Throttle`, until the deadline.
    anything else  is raised.

This only decides. The blocking client and the one for asyncio each do the waiting in their own way.
"""

from __future__ import annotations

import math
import random
import time
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import grpc

from guiderail.client.throttle import Throttle, Wakeup
from guiderail.errors import Reason, ServiceError
from guiderail.service.access import ClientAccess
from guiderail.service.channels import replica_count
from guiderail.service.status import from_rpc_error

DEFAULT_RETRIES = 2

_FIRST_PAUSE_SECONDS = 1.0  # a channel may take this long to connect again
_LONGEST_PAUSE_SECONDS = 2.0
_LONGEST_WAIT_SECONDS = 3600.0  # a thread cannot be told to wait for infinity
# An older service gives only the code's name as the reason for a full queue. gRPC's own refusal of a large
# message has the same code, but no reason at all.
_FULL_QUEUE_REASONS = (Reason.QUEUE_FULL, "RESOURCE_EXHAUSTED")
# Other calls move the channel's turn too, so a call may meet the one replica that is loading time and again.
_SPARE_TRIES = 8

_Event = TypeVar("_Event", bound=Wakeup)


@dataclass(frozen=True)
class Peer:
    """Whom a call is to. `role` is its name in messages."""

    role: str
    address: str
    access: ClientAccess


class Attempts(Generic[_Event]):
    """Wait on `wakeup` while `delay()` is not 0, send with `options()`, and pass an error to `failed`.

    Use it as a context manager around all that, which gives back its place in the throttle.
    """

    def __init__(
        self,
        peer: Peer,
        wakeup: _Event,
        timeout: float | None,
        retries: float = DEFAULT_RETRIES,
        throttle: Throttle | None = None,
    ) -> None:
        """With no `throttle`, a full queue is raised."""
        self.wakeup = wakeup
        self.is_cancelled = False
        self._peer = peer
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._retries = retries
        self._throttle = throttle
        self._replicas = self._tries_left = replica_count(peer.address)
        self._spare_tries = _SPARE_TRIES if self._replicas > 1 else 0
        self._pause = _FIRST_PAUSE_SECONDS
        self._resume_at = 0.0
        self._has_waited = False
        self._refusal: ServiceError | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        if self._throttle is not None:
            self._throttle.leave(self.wakeup)

    @property
    def may_send_ahead(self) -> bool:
        """Whether a stream may be sent before anyone reads it, and so with no place in the throttle."""
        return self._throttle is None or self._throttle.has_room

    def await_sent(self) -> None:
        """Take a place for a stream that was sent ahead, now that a reader waits for its first chunk."""
        if self._throttle is not None:
            self._throttle.count(self.wakeup)

    def delay(self) -> float:
        """The seconds to wait on `wakeup` before asking again, or 0 to send now."""
        self.wakeup.clear()
        throttle, now = self._throttle, time.monotonic()
        if self.is_cancelled or (self._has_waited and throttle is not None and throttle.is_closed):
            raise ServiceError("the call was cancelled", code="CANCELLED")
        if now >= self._deadline:
            message = f"the deadline passed before the {self._peer.role} could take the call"
            raise self._refusal or ServiceError(message, code="DEADLINE_EXCEEDED")
        seconds = max(self._resume_at - now, 0.0)
        if not seconds and throttle is not None:
            seconds = throttle.ask(self.wakeup)
        self._has_waited |= seconds > 0
        return min(seconds, self._deadline - now, _LONGEST_WAIT_SECONDS)

    def options(self) -> dict[str, Any]:
        """The keywords of the next try."""
        left = max(self._deadline - time.monotonic(), 0.0)
        return {"timeout": None if left == math.inf else left, "metadata": self._peer.access.metadata}

    def failed(self, error: grpc.RpcError, *, may_retry: bool = True) -> None:
        """Arrange the next try, or raise the error as one of guiderail's."""
        failure = from_rpc_error(error)
        if not isinstance(failure, ServiceError):
            raise failure from None
        if failure.reason in _FULL_QUEUE_REASONS and may_retry and self._throttle is not None:
            self._refusal = failure
            self._throttle.refused(self.wakeup)
        elif failure.code != "UNAVAILABLE" or failure.reason == Reason.NO_INDEXER:
            raise failure from None
        elif may_retry and self._move_on(failure):
            self.__exit__()
        else:
            message = f"the {self._peer.role} at {self._peer.address} is unavailable: {failure}"
            raise ServiceError(message, **vars(failure)) from None

    def cancel(self) -> None:
        """Make `delay` raise, and wake whoever waits for it."""
        self.is_cancelled = True
        self.wakeup.set()

    def _move_on(self, failure: ServiceError) -> bool:
        """Spend a try on an unavailable replica.

        Return False if no retry is left, or if the deadline would pass before the next one.
        """
        if self._spare_tries and failure.reason == Reason.NOT_SERVING:
            self._spare_tries -= 1
            return True
        self._tries_left -= 1
        if self._tries_left:
            return True
        self._resume_at = time.monotonic() + self._pause * random.uniform(0.5, 1)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        self._tries_left, self._retries = self._replicas, self._retries - 1
        return self._retries >= 0 and self._resume_at < self._deadline
