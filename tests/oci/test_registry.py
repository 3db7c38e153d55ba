"""The registry client against a real registry, and against a proxy for what that one cannot do."""

import contextlib
import json
import os
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import certifi
import pytest
import requests

from envbuild.errors import InputError, SurroundingsError
from envbuild.formats import to_json
from envbuild.oci import connection
from envbuild.oci.login import authorization
from envbuild.oci.manifest import IMAGE_INDEX, Descriptor, Manifest
from envbuild.oci.reference import Repository, parse_image, parse_repository
from envbuild.oci.referrers import Attachment, attach
from envbuild.oci.registry import Registry
from envbuild.progress import Progress
from tests.support.registry import PASSWORD, USER, LocalRegistry, push_small_image

DIGEST = "sha256:" + "a" * 64
NOTE = Attachment("application/vnd.example.note", "note.txt", b"note")


@pytest.fixture(autouse=True)
def no_login_and_no_pauses(monkeypatch, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr(connection, "PAUSES", (0, 0))


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with LocalRegistry(tmp_path_factory.mktemp("registry"), http={"relativeurls": True}) as registry:
        yield registry


def client(host, name):
    return Registry(Repository(host, name), push=True)


@contextlib.contextmanager
def proxy(registry, intercept, before_reading=lambda request: None):
    """Forwards to `registry`. `intercept(request, forward)` returns status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        def handle_one_request(self):
            if self.rfile.peek(1)[:1] == b"\x16":
                self.wfile.write(b"HTTP/1.0 400 Not TLS\r\n\r\n")
            else:
                super().handle_one_request()

        def answer(self):
            before_reading(self)
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = intercept(self, self.forward)
            self.send_response(status)
            for key, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body)

        def forward(self):
            url = f"http://{registry.host}{self.path}"
            reply = requests.request(
                self.command, url, headers=dict(self.headers), data=self.body, timeout=30
            )
            return reply.status_code, dict(reply.headers), reply.content

        do_GET = do_HEAD = do_PATCH = do_POST = do_PUT = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("localhost:5000/a/b", ("localhost:5000/a/b", "latest")),
        ("r.example/a:v1", ("r.example/a", "v1")),
        (f"r.example:443/a:v1@{DIGEST}", ("r.example:443/a", DIGEST)),
        (f"[::1]:5000/a__b@{DIGEST}", ("[::1]:5000/a__b", DIGEST)),
        ("docker.io/python:3.12", ("docker.io/library/python", "3.12")),
    ],
)
def test_image_names(text, expected):
    repository, reference = parse_image(text)
    assert (str(repository), reference) == expected


@pytest.mark.parametrize(
    "text",
    [
        "team/serving",
        "r.example",
        "https://r.example/a",
        "r.example/A",
        "r.example/a:v1",
        "r.example/a/../b",
        "u:hunter2@r.example/a",
        "r.example/a\n",
    ],
)
def test_what_is_not_a_repository(text):
    with pytest.raises(InputError) as caught:
        parse_repository(text)
    assert "hunter2" not in caught.value.message


def test_a_copy_within_a_registry_mounts_the_layers(real):
    manifest = push_small_image(f"{real.host}/mount/from", "v1", {"a": "b"})
    seen = len(real.log.read_text())
    client(real.host, "mount/to").copy_from(client(real.host, "mount/from"), manifest)
    assert "GET /v2/mount/from/blobs" not in real.log.read_text()[seen:]
    assert real.get(f"mount/to/manifests/{manifest.digest}").content == manifest.content
    assert client(real.host, "mount/to").image(manifest.digest).labels == {"a": "b"}


def test_a_copy_to_another_registry_streams_an_index_whole(real, tmp_path, monkeypatch):
    layer = os.urandom(3_000_000)
    image = push_small_image(f"{real.host}/stream", "v1", {}, layer)
    attestation = push_small_image(f"{real.host}/stream", "attestation", {})
    children = [
        {**json.loads(to_json(child.descriptor)), "platform": {"os": system, "architecture": "amd64"}}
        for child, system in ((image, "linux"), (attestation, "unknown"))
    ]
    index = Manifest(
        IMAGE_INDEX, to_json({"schemaVersion": 2, "mediaType": IMAGE_INDEX, "manifests": children}).encode()
    )
    client(real.host, "stream").put(index, "wrapped")
    with LocalRegistry(tmp_path / "other", password=True) as other:
        monkeypatch.setenv("DOCKER_CONFIG", other.login(tmp_path / "login"))
        target = client(other.host, "copy")
        target.copy_from(client(real.host, "stream"), index)
        assert target.image(index.digest).image_id == image.body.config.digest
        assert other.get(f"copy/blobs/{image.body.layers[0].digest}").content == layer


def test_logins(tmp_path, monkeypatch):
    with LocalRegistry(tmp_path / "registry", password=True) as registry:
        for folder in (tmp_path, registry.login(tmp_path / "wrong", "hunter2")):
            monkeypatch.setenv("DOCKER_CONFIG", str(folder))
            with pytest.raises(SurroundingsError, match=f"docker login {registry.host}"):
                client(registry.host, "a").find("v1")

        helper = tmp_path / "docker-credential-test"
        helper.write_text(f"#!/bin/sh\necho '{json.dumps({'Username': USER, 'Secret': PASSWORD})}'\n")
        helper.chmod(0o755)
        (tmp_path / "config.json").write_text(json.dumps({"credHelpers": {registry.host: "test"}}))
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        assert client(registry.host, "a").find("v1") is None


def test_tls_needs_a_trusted_certificate(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.crt"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = {"tls": {"key": str(key), "certificate": str(certificate)}}
    with LocalRegistry(tmp_path / "registry", http=tls) as registry:
        with pytest.raises(SurroundingsError, match="certificate"):
            client(registry.host, "a").find("v1")
        (tmp_path / registry.host).mkdir()
        (tmp_path / registry.host / "ca.crt").write_bytes(certificate.read_bytes())
        monkeypatch.setattr(connection, "_DOCKER_CERTIFICATES", tmp_path)
        assert client(registry.host, "a").find("v1") is None

        # A file for another authority takes nothing away from the usual roots.
        monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        (tmp_path / registry.host / "ca.crt").write_bytes(Path(certifi.where()).read_bytes())
        assert client(registry.host, "a").find("v1") is None


@pytest.mark.parametrize("identity", [False, True])
def test_bearer_tokens_are_fetched_and_renewed(real, tmp_path, identity):
    grants, uses = [], []

    def intercept(request, forward):
        if request.path.startswith("/token"):
            query = parse_qs(request.body.decode() or urlsplit(request.path).query)
            grants.append({**query, "login": request.headers["Authorization"]})
            uses.clear()
            return 200, {}, json.dumps({"access_token": f"t{len(grants)}"}).encode()
        uses.append(request.path)
        if request.headers["Authorization"] != f"Bearer t{len(grants)}" or len(uses) > 3:
            realm = f"http://{request.headers['Host']}/token"
            return 401, {"WWW-Authenticate": f'Bearer realm="{realm}",service="a,b"'}, b""
        return forward()

    with proxy(real, intercept) as host:
        login = {"identitytoken": "refresh"} if identity else {"auth": "dTpw"}
        (tmp_path / "config.json").write_text(json.dumps({"auths": {host: login}}))
        manifest = push_small_image(f"{host}/bearer{identity:d}", "v1", {})
    assert real.get(f"bearer{identity:d}/manifests/v1").content == manifest.content
    assert len(grants) > 1
    assert (grants[0]["service"], grants[0]["scope"]) == (
        ["a,b"],
        [f"repository:bearer{identity:d}:pull,push"],
    )
    assert grants[0].get("refresh_token") == ["refresh"] if identity else grants[0]["login"] == "Basic dTpw"


def test_passing_faults_are_retried_and_lasting_ones_reported(real):
    faults = [503, 429]

    def intercept(request, forward):
        return (faults.pop(), {}, b"") if faults and request.command == "PUT" else forward()

    with proxy(real, intercept) as host:
        manifest = push_small_image(f"{host}/faults", "v1", {})
        assert real.get("faults/manifests/v1").content == manifest.content
        faults += [502] * 3
        with pytest.raises(SurroundingsError, match="HTTP 502"):
            client(host, "faults").put(manifest, "v2")
    with pytest.raises(SurroundingsError, match="Connection refused"):
        client(host, "faults").find("v1")


def upload_large(host, real, folder, count=1):
    """Blobs that are larger than a socket's buffers. They must arrive whole, and be counted once."""
    name = f"large/{os.urandom(4).hex()}"
    registry = client(host, name)
    for _ in range(count):
        content, counted = os.urandom(20_000_000), []
        (folder / "blob").write_bytes(content)
        blob = Descriptor.of("layer", content)
        registry.put_file(blob, folder / "blob", counted.append)
        assert real.get(f"{name}/blobs/{blob.digest}").content == content
        assert sum(counted) == len(content)


def test_an_upload_outlasts_a_pause_longer_than_the_time_to_connect(real, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_SECONDS_TO_CONNECT", 0.5)
    pauses = []

    def pause(request):
        if int(request.headers.get("Content-Length", 0)) > 1000:
            pauses.append(time.sleep(1.5))

    with proxy(real, lambda _request, forward: forward(), pause) as host:
        upload_large(host, real, tmp_path)
    assert len(pauses) == 1


def test_no_large_blob_is_an_uploads_first_chunk(real, tmp_path):
    first_chunks, faults = {}, [503]

    def quay(request, forward):
        if request.command in ("PATCH", "PUT") and "/uploads/" in request.path:
            first_chunks.setdefault(urlsplit(request.path).path, len(request.body))
        return (faults.pop(), {}, b"") if faults and len(request.body) > 1000 else forward()

    with proxy(real, quay) as host:
        upload_large(host, real, tmp_path)
        manifest = push_small_image(f"{real.host}/relayed", "v1", {}, os.urandom(9_000_000))
        client(host, "relay").copy_from(client(real.host, "relayed"), manifest)
    assert max(first_chunks.values()) < 1000


@pytest.mark.parametrize(
    ("refuses", "least", "status", "sent"),
    [
        ("PATCH", 0, 405, 2),
        ("PUT", 0, 400, 2),
        ("PUT", 0, 500, 2),
        ("PUT", 4 << 20, 416, 3),
        ("PUT", 4 << 20, 500, 6),
    ],
    ids=["any-chunk", "second-chunk", "with-a-server-error", "large-chunk", "large-with-a-server-error"],
)
def test_a_registry_that_refuses_chunks_gets_whole_blobs(real, tmp_path, refuses, least, status, sent):
    chunked, sizes = set(), []

    def intercept(request, forward):
        upload = urlsplit(request.path).path
        sizes.append(len(request.body))
        if request.command == "PATCH":
            chunked.add(upload)
        refused = request.command == refuses and upload in chunked and len(request.body) >= least
        return (status, {}, b"") if refused else forward()

    with proxy(real, intercept) as host:
        upload_large(host, real, tmp_path, count=2)
    assert sum(size > 1000 for size in sizes) == sent


def test_other_bytes_than_the_digest_names_are_refused(real):
    manifest = push_small_image(f"{real.host}/bytes", "v1", {})

    def intercept(_request, forward):
        status, headers, body = forward()
        return status, headers, body + b" "

    with proxy(real, intercept) as host, pytest.raises(SurroundingsError, match="other bytes"):
        client(host, "bytes").get(manifest.digest)


def test_the_referrers_tag_keeps_what_other_tools_listed(real):
    subject = push_small_image(f"{real.host}/listed", "v1", {})
    other = push_small_image(f"{real.host}/listed", "signature", {}, b"signature")
    foreign = {**json.loads(to_json(other.descriptor)), "urls": [], "artifactType": "application/x.signature"}
    tag, registry = subject.digest.replace(":", "-"), client(real.host, "listed")
    index = {"schemaVersion": 2, "mediaType": IMAGE_INDEX, "manifests": [foreign]}
    registry.put(Manifest(IMAGE_INDEX, json.dumps(index).encode()), tag)
    for _ in range(2):
        [referrer] = attach(registry, subject, [NOTE])
    first, second = real.get(f"listed/manifests/{tag}").json()["manifests"]
    assert first == foreign
    assert (second["digest"], second["artifactType"]) == (referrer.digest, NOTE.media_type)


def test_a_registry_with_the_referrers_api_gets_no_tag(real):
    subject = push_small_image(f"{real.host}/indexed", "v1", {})

    def intercept(request, forward):
        status, headers, body = forward()
        return (
            status,
            headers | ({"OCI-Subject": subject.digest} if b'"subject"' in request.body else {}),
            body,
        )

    with proxy(real, intercept) as host:
        [referrer] = attach(client(host, "indexed"), subject, [NOTE])
    assert real.tags("indexed") == ["v1"]
    assert real.get(f"indexed/manifests/{referrer.digest}").json()["subject"]["digest"] == subject.digest


def test_no_cookie_goes_back(real):
    def harbor(request, forward):
        if request.command in ("POST", "PUT") and "Cookie" in request.headers:
            return 403, {}, b""
        status, headers, body = forward()
        return status, {**headers, "Set-Cookie": "sid=1; Path=/"}, body

    with proxy(real, harbor) as host:
        manifest = push_small_image(f"{host}/cookies", "v1", {})
    assert real.get("cookies/manifests/v1").content == manifest.content


@pytest.mark.parametrize("status", [202, 403])
def test_a_refused_mount_becomes_an_upload_and_is_said_once(real, status):
    manifest = push_small_image(f"{real.host}/unmountable", "v1", {})
    said = []
    progress = type("Listening", (Progress,), {"say": staticmethod(said.append)})()
    with proxy(
        real, lambda request, forward: (status, {}, b"") if "mount=" in request.path else forward()
    ) as host:
        target = Registry(Repository(host, f"uploaded{status}"), push=True, progress=progress)
        target.copy_from(client(host, "unmountable"), manifest)
    assert real.get(f"uploaded{status}/manifests/{manifest.digest}").ok
    assert ["mounts no layer" in line for line in said] == [True]


def test_a_repository_that_must_be_created_first(real):
    with (
        proxy(
            real, lambda request, forward: (404, {}, b"") if request.command == "POST" else forward()
        ) as host,
        pytest.raises(SurroundingsError, match="has no repository new/one"),
    ):
        push_small_image(f"{host}/new/one", "v1", {})


@pytest.mark.parametrize("cut", [False, True])
def test_a_source_that_dies_during_a_copy_is_the_one_named(real, cut):
    manifest = push_small_image(f"{real.host}/dying", "v1", {}, os.urandom(100_000))

    def dying(request, forward):
        if "/blobs/" not in request.path:
            return forward()
        if cut:
            request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 100000\r\n\r\npart")
            raise ConnectionAbortedError
        return 503, {}, b""

    with (
        proxy(real, dying) as host,
        pytest.raises(SurroundingsError, match=f"the registry {host}:") as caught,
    ):
        client(real.host, "survivor").copy_from(client(host, "dying"), manifest)
    assert real.host not in caught.value.message


def test_a_login_with_no_colon(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"auths": {"r.example": {"auth": "aHVudGVyMg=="}}}))
    with pytest.raises(SurroundingsError, match=r"config\.json is not user:password") as caught:
        authorization("Basic", "r.example", (), True, None)
    assert "hunter2" not in caught.value.message
