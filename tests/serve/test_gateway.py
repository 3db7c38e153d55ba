"""The gateway, before a server that records what reaches it."""

import http.client
import json
import queue
import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import urllib3

from envbuild.serve.admission import Admission
from envbuild.serve.gateway import gateway
from tests.support.deploy import free_port

CHAT = "/v1/chat/completions"
FRIEND = "http://localhost:3000"
EVENT = b'data: {"model": "/models/org/m", "text": "\\"model\\": \\"x\\""}\n'


class Engine(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.put((self.headers["Content-Type"], body))
        if self.headers["Upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
            self.wfile.write(self.rfile.read(4).upper())
        elif self.path.endswith("?endless"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            self.wfile.write(b"%x\r\n%b\r\n" % (len(EVENT), EVENT))
            self.server.seen.put(f"hung up after {self.rfile.read()}")
        else:
            missing = self.path.endswith("?broken")
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n{}" % (2 + missing))

    do_GET = do_POST


class Door:
    def __init__(self, port, seen):
        self.port, self.seen = port, seen

    def send(self, body=None, path=CHAT, headers=None, method="POST"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        return connection.getresponse()

    def passed_on(self):
        return self.seen.get(timeout=30)


@pytest.fixture
def door(request):
    admission = Admission(
        "/models/org/m", ("org/m", "/models/org/m"), getattr(request, "param", False), (FRIEND,)
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Engine) as engine, ExitStack() as cleanup:
        engine.seen, port = queue.Queue(), free_port()
        threading.Thread(target=engine.serve_forever, args=[0.01], daemon=True).start()
        cleanup.callback(engine.shutdown)
        with gateway(("127.0.0.1", port), engine.server_address, admission):
            yield Door(port, engine.seen)


either_engine = pytest.mark.parametrize("door", [False, True], ids=["by path", "by name"], indirect=True)
engine_with_names = pytest.mark.parametrize("door", [True], indirect=True)


@either_engine
def test_no_page_gets_in_unless_it_is_named(door):
    for headers in (
        {"Origin": "https://site.example", "Content-Type": "text/plain"},
        {"Origin": "null"},
        {"Origin": "http://localhost:3001"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example:8000"},
        {"Host": "127.0.0.1.rebound.example", "Origin": "http://127.0.0.1.rebound.example"},
    ):
        for method in ("POST", "GET", "OPTIONS"):
            assert door.send({}, headers=headers, method=method).status == 403, headers
    assert door.seen.empty()
    for headers in ({}, {"Host": "localhost:9"}, {"Host": "[::1]:9"}, {"Origin": FRIEND}):
        assert door.send({}, headers=headers).read() == b"{}"


@either_engine
def test_nothing_that_loads_other_weights_gets_in(door):
    for path in (
        "/update_weights_from_disk",
        "/load_model",
        "/v1/load_lora_adapter",
        "/v1/load_lora%5fadapter",
    ):
        assert door.send({}, path).status == 403
    for body in ({"adapters": "/x"}, {"draft_model": "/x"}, "model=/x", "[]", "[" * 100_000):
        assert door.send(body).status == 400
    assert door.send(headers={"Content-Length": "-1"}).status == 400
    assert door.seen.empty()


def test_an_engine_that_loads_by_name_gets_no_name(door):
    for name in ("/home/other", "org/other", ["org/m"]):
        assert door.send({"model": name}).status == 404
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert door.send('{"model": "/x", "n": 1, "model": "org/m"}', headers=form).status == 200
    assert door.passed_on() == ("application/json", b'{"n": 1}')
    assert [model["id"] for model in json.load(door.send(None, "/v1/models", method="GET"))["data"]] == [
        "org/m"
    ]
    assert door.send(None, "/v1/models/org/other", method="GET").status == 404


@engine_with_names
def test_an_engine_with_names_gets_its_own_or_an_adapters(door):
    for asked, given in {"org/m": "/models/org/m", "sql-adapter": "sql-adapter"}.items():
        in_chunks = iter([b'{"model": ', json.dumps(asked).encode(), b"}"])
        assert door.send(in_chunks).status == 200
        assert json.loads(door.passed_on()[1]) == {"model": given}


def test_a_form_keeps_its_file_and_has_its_model_checked(door):
    sound = bytes(range(256)) + b"\r\n\n\r--\r\n"

    def send(model):
        body, kind = urllib3.encode_multipart_formdata({"model": model, "file": ("a.wav", sound)})
        return door.send(body, "/v1/audio/transcriptions", {"Content-Type": kind}).status

    assert (send("/home/other"), send("org/m")) == (404, 200)
    _, body = door.passed_on()
    assert b"\r\n\r\n/models/org/m\r\n" in body
    assert b"\r\n\r\n" + sound + b"\r\n--" in body


@either_engine
def test_an_event_arrives_while_the_engine_works_and_the_engine_sees_the_client_go(door):
    with door.send({}, f"{CHAT}?endless") as response:
        assert json.loads(response.readline().removeprefix(b"data: "))["text"] == '"model": "x"'
    door.passed_on()
    assert door.passed_on() == "hung up after b''"


@either_engine
def test_an_answer_that_breaks_off_does_not_look_whole(door):
    with pytest.raises(http.client.IncompleteRead):
        door.send({}, f"{CHAT}?broken").read()


@engine_with_names
def test_a_websocket_goes_both_ways(door):
    with socket.create_connection(("127.0.0.1", door.port), 30) as client, client.makefile("rb") as stream:
        client.sendall(b"GET /v1/realtime HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n\r\n")
        assert b" 101 " in b"".join(iter(stream.readline, b"\r\n"))
        client.sendall(b"ping")
        assert stream.read(4) == b"PING"
