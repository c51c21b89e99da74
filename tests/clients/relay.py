"""A relay between a client and the server, which passes every byte on unchanged and keeps a copy.

The copy shows what a client's result cannot: the bodies that it sent, and a refusal that it hid by trying
again in another way.
"""

import json
import re
import select
import socket
import socketserver
import threading
from contextlib import suppress
from http.client import parse_headers
from io import BytesIO


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        sent, received = bytearray(), bytearray()
        self.server.copies.append((sent, received))
        with socket.create_connection(self.server.upstream) as upstream, suppress(ConnectionError):
            routes = {self.request: (upstream, sent), upstream: (self.request, received)}
            while True:
                for source in select.select(list(routes), [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    destination, copy = routes[source]
                    copy += data
                    destination.sendall(data)


class Relay(socketserver.ThreadingTCPServer):
    """It listens on `port` inside a `with` block."""

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port = self.server_address[1]
        self.upstream = ("127.0.0.1", server_port)
        self.copies = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def requests(self):
        """Return the path and the JSON body of each request."""
        found = []
        for sent, _ in self.copies:
            reader = BytesIO(sent)
            while first_line := reader.readline():
                body = reader.read(int(parse_headers(reader)["content-length"]))
                found.append({"path": first_line.split()[1].decode(), "body": json.loads(body)})
        return found

    def replies(self):
        return b"\n".join(received for _, received in self.copies).decode(errors="replace")

    def statuses(self):
        return [int(status) for status in re.findall(r"HTTP/1\.1 (\d{3}) [\w ]*\r\n", self.replies())]
