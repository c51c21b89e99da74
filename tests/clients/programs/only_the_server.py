"""Importing this module makes the process refuse every address but 127.0.0.1 at the port in SERVER_PORT.

An audit hook sees all that goes through Python's sockets, and no package can remove it. A refusal is also
written to stderr, where the test looks for it, because telemetry usually hides its own errors.
"""

import os
import sys

HOST, PORT = "127.0.0.1", int(os.environ["SERVER_PORT"])


def check(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        target = arguments[1]
        is_allowed = target in (None, (HOST, PORT))  # None is a message on a socket that is connected already
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        target = arguments[0]
        is_allowed = target in (HOST, HOST.encode())
    else:
        return
    if not is_allowed:
        os.write(2, f"The guard refused {target!r}\n".encode())
        raise PermissionError(f"only {HOST}:{PORT} may be reached")


sys.addaudithook(check)
