"""Decides when to send and retry one call, with all its tries under a single deadline.

No lower layer repeats a call that a server has seen. What happens after a failure depends on the error:

    UNAVAILABLE    The next replica is tried at once. After as many tries as there are replicas, the call
                   pauses and starts over, up to `retries` times.
    a full queue   The call waits its turn in the client's `Throttle`, until the deadline.
    anything else  The error is raised.

This module neither waits nor sends. The blocking client and the asyncio client share its decisions, and each
does the waiting in its own way.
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

# The first pause is about as long as a channel may take to connect again.
_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 2.0
# A thread cannot be told to wait for an infinite time, so a longer wait is made in parts.
_LONGEST_WAIT_SECONDS = 3600.0
# An older service gives only the code's name as the reason for a full queue. gRPC's own refusal of a large
# message has the same code, but no reason at all.
_FULL_QUEUE_REASONS = (Reason.QUEUE_FULL, "RESOURCE_EXHAUSTED")
# Extra tries for replicas that are not serving. All calls share the channel's round robin, so one call may
# meet the one replica that is loading again and again.
_SPARE_TRIES = 8

_Event = TypeVar("_Event", bound=Wakeup)


@dataclass(frozen=True)
class Peer:
    """The service that a call goes to. `role` is what error messages call it, such as "sampler"."""

    role: str
    address: str
    access: ClientAccess


class Attempts(Generic[_Event]):
    """The retry state of one call.

    The caller loops. It waits on `wakeup` until `delay()` returns 0, sends with `options()`, and passes any
    error to `failed`, which raises if there is to be no further try. Use this as a context manager around the
    loop, so that the call gives up its place in the throttle at the end.
    """

    def __init__(
        self,
        peer: Peer,
        wakeup: _Event,
        timeout: float | None,
        retries: float = DEFAULT_RETRIES,
        throttle: Throttle | None = None,
    ) -> None:
        """Start the deadline's clock. With no `throttle`, a full queue is an error and is not waited for."""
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
        """Whether a stream may be sent before anyone reads it. Such a stream has no place in the throttle."""
        return self._throttle is None or self._throttle.has_room

    def await_sent(self) -> None:
        """Count a stream that was sent ahead in the throttle, now that a reader waits for its first chunk."""
        if self._throttle is not None:
            self._throttle.count(self.wakeup)

    def delay(self) -> float:
        """Return the seconds to wait on `wakeup` before asking again, or 0 to send now.

        Raises:
            ServiceError: The call was cancelled, or its deadline has passed. If a full queue refused it
                earlier, the deadline raises that refusal, which says more about the cause.
        """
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
        """Return gRPC's keyword arguments for the next try: the time that is left, and the metadata."""
        left = max(self._deadline - time.monotonic(), 0.0)
        return {"timeout": None if left == math.inf else left, "metadata": self._peer.access.metadata}

    def failed(self, error: grpc.RpcError, *, may_retry: bool = True) -> None:
        """Arrange the next try after an error, or raise it as a guiderail error if there is to be none."""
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
        """Cancel the call: wake whoever waits on `wakeup`, and make the next `delay` raise."""
        self.is_cancelled = True
        self.wakeup.set()

    def _move_on(self, failure: ServiceError) -> bool:
        """Count a try that found a replica unavailable, and schedule a pause if it was the round's last.

        Return False if no retry is left, or if the deadline would pass before the next one.
        """
        if self._spare_tries and failure.reason == Reason.NOT_SERVING:
            self._spare_tries -= 1
            return True
        self._tries_left -= 1
        if self._tries_left:
            return True
        # The pause is random so that calls which failed together do not all come back together.
        self._resume_at = time.monotonic() + self._pause * random.uniform(0.5, 1)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        self._tries_left, self._retries = self._replicas, self._retries - 1
        return self._retries >= 0 and self._resume_at < self._deadline
