"""The door to an engine. It lets no web page in, and no request that would load another model.

An engine's own switches cannot do that: CORS headers keep a page from reading an answer, not from asking.
"""

from __future__ import annotations

import http.client
import json
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from envbuild.serve.admission import Admission, Refused

_CHUNK = 1 << 16
_LARGEST_BODY = 1 << 30
_FRAMING = ("content-length", "transfer-encoding", "connection", "keep-alive", "expect")
_MODEL_FIELD = re.compile(rb'"model": ?"(?:[^"\\]|\\.)*"')


class _Gateway(ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN
    engine: tuple[str, int]
    admission: Admission


@contextmanager
def gateway(address: tuple[str, int], engine: tuple[str, int], admission: Admission) -> Iterator[None]:
    """Listens at `address` for the length of the block."""
    with _Gateway(address, _Request) as server:
        server.engine, server.admission = engine, admission
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _Request(BaseHTTPRequestHandler):
    """A connection carries one request, so that nothing can follow it unread."""

    server: _Gateway
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError, http.client.HTTPException):  # Either side may hang up.
            self.handle_one_request()

    def log_message(self, format: str, *args: Any) -> None:
        """The engine logs its requests itself."""

    def _answer(self) -> None:
        admission = self.server.admission
        try:
            body = self._body()
            admission.check_caller(self.headers)
            if self.command == "POST":
                self._pass_on(*admission.checked_post(self.path, self.headers.get("Content-Type", ""), body))
            elif self.command == "GET" and (models := admission.listing(self.path)):
                self._reply(200, models)
            else:
                self._pass_on(b"", None)
        except Refused as refused:
            error = {"message": refused.message, "type": "invalid_request_error", "code": refused.status}
            self._reply(refused.status, {"error": error})

    do_GET = do_HEAD = do_OPTIONS = do_POST = _answer

    def _body(self) -> bytes:
        body = bytearray()

        def read(digits: str | bytes, base: int) -> int:
            count = int(digits, base)
            if not 0 <= count <= _LARGEST_BODY - len(body):
                raise ValueError
            body.extend(self.rfile.read(count))
            return count

        try:
            if "Transfer-Encoding" not in self.headers:
                read(self.headers.get("Content-Length", "0"), 10)
            else:
                while read(self.rfile.readline(_CHUNK).partition(b";")[0], 16):
                    self.rfile.readline(_CHUNK)
        except ValueError:
            raise Refused(400, "The body's length is unreadable, or more than 1 GiB.") from None
        return bytes(body)

    def _reply(self, status: int, content: object) -> None:
        body = json.dumps(content).encode()
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        if (origin := self.headers.get("Origin")) in self.server.admission.origins:
            headers.append(("Access-Control-Allow-Origin", str(origin)))
        self._start_reply(status, headers)
        self.wfile.write(body)

    def _start_reply(self, status: int, headers: list[tuple[str, str]]) -> None:
        self.send_response_only(status)
        for name, value in [*headers, ("Connection", "close")]:
            self.send_header(name, value)
        self.end_headers()

    def _pass_on(self, body: bytes, content_type: str | None) -> None:
        engine = http.client.HTTPConnection(*self.server.engine)
        websocket = self.command == "GET" and self.headers.get("Upgrade", "").lower() == "websocket"
        try:
            engine.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
            for name, value in self.headers.items():
                if name.lower() not in (*_FRAMING, "content-type", "content-encoding", "accept-encoding"):
                    engine.putheader(name, value)
            engine.putheader("Connection", "Upgrade" if websocket else "close")
            if content_type:
                engine.putheader("Content-Type", content_type)
            engine.putheader("Content-Length", str(len(body)))
            engine.endheaders(body)
        except (ValueError, http.client.InvalidURL):
            raise Refused(400, "The request's path or a header is malformed.") from None
        except OSError as error:
            engine.close()
            raise Refused(502, f"The engine does not answer: {error.strerror}.") from None
        upgraded = threading.Event()
        with engine.sock as upstream, http.client.HTTPResponse(upstream, method=self.command) as response:
            threading.Thread(target=self._follow_client, args=[upstream, upgraded], daemon=True).start()
            response.begin()
            if response.status == 101:
                upgraded.set()
                lines = "".join(f"{name}: {value}\r\n" for name, value in response.getheaders())
                self.wfile.write(f"HTTP/1.1 101 Switching Protocols\r\n{lines}\r\n".encode("latin-1"))
                while chunk := response.fp.read1(_CHUNK):
                    self.wfile.write(chunk)
            else:
                self._pass_back(response)

    def _follow_client(self, upstream: socket.socket, upgraded: threading.Event) -> None:
        """An engine stops generating when it sees its client go."""
        with suppress(OSError):
            while chunk := self.connection.recv(_CHUNK):
                if upgraded.is_set():
                    upstream.sendall(chunk)
        with suppress(OSError):
            upstream.shutdown(socket.SHUT_RDWR)

    def _pass_back(self, response: http.client.HTTPResponse) -> None:
        """Each piece goes on as it comes. In chunks, an answer that breaks off does not look whole."""
        admission = self.server.admission
        headers = [(name, value) for name, value in response.getheaders() if name.lower() not in _FRAMING]
        chunked = self.request_version == "HTTP/1.1" and response.length != 0
        self._start_reply(response.status, headers + [("Transfer-Encoding", "chunked")] * chunked)
        field = b'"model": ' + json.dumps(admission.names[0]).encode()
        while True:
            if admission.engine_has_names:
                piece = response.read1(_CHUNK)
            else:
                piece = _MODEL_FIELD.sub(lambda _: field, response.readline())
            if not piece and response.length:
                return
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
            if not piece:
                return
