"""`--copy` and `--entrypoint`, from the flags' text to the build context."""

import io
import json
import os
import re
import shutil
import subprocess
import tarfile

import pytest

from envbuild.errors import InputError
from envbuild.stack import own_code
from envbuild.stack.context import archive_path, seal
from envbuild.stack.naming import full_name
from envbuild.stack.own_code import parse_copies, parse_entrypoint
from envbuild.stack.recipe import image_spec
from envbuild.stack.record import Inputs
from envbuild.stack.store import load_sealed, read_stack, remove_stack, write_stack
from tests.support.drafts import draft
from tests.support.made_up import github_token, hub_token, login_url, noise, private_key

BINARY = bytes(range(256)) + b"\r\n"


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    put(folder / "app", {"main.py": "print(1)\r\n", "data/é x.bin": BINARY, "start": "#!/bin/sh\n"})
    (folder / "app/start").chmod(0o700)
    (folder / "app/main.py").chmod(0o600)
    (folder / "app/empty").mkdir()
    (folder / "app/data/link").symlink_to("../main.py")
    return folder


def sealed_with(project, *texts, entrypoint=None):
    inputs = Inputs(copies=parse_copies(texts, project, project), entrypoint=parse_entrypoint(entrypoint))
    return seal(draft(name=full_name("demo", inputs), inputs=inputs))


def members(sealed):
    with tarfile.open(fileobj=io.BytesIO(sealed.archive)) as archive:
        return {
            m.name[1:]: (m.mode, m.linkname or (archive.extractfile(m).read() if m.isfile() else None))
            for m in archive
        }


def test_the_archive_has_contents_modes_links_and_empty_folders(project):
    assert members(sealed_with(project, "app:/srv/app/", "app/main.py:/a/", "app/data/link:/b.py")) == {
        "/a/main.py": (0o644, b"print(1)\r\n"),
        "/b.py": (0o644, b"print(1)\r\n"),
        "/srv/app/data": (0o755, None),
        "/srv/app/data/link": (0o777, "../main.py"),
        "/srv/app/data/é x.bin": (0o644, BINARY),
        "/srv/app/empty": (0o755, None),
        "/srv/app/main.py": (0o644, b"print(1)\r\n"),
        "/srv/app/start": (0o755, b"#!/bin/sh\n"),
    }


@pytest.mark.parametrize(
    "change",
    [
        lambda app: (app / "main.py").write_text("print(2)\r\n"),
        lambda app: (app / "main.py").chmod(0o755),
        lambda app: (app / "start").rename(app / "begin"),
        lambda app: (app / "empty").rmdir(),
    ],
)
def test_a_change_to_the_files_is_a_new_id_under_the_same_name(project, change):
    before = sealed_with(project, "app:/app").record
    change(project / "app")
    after = sealed_with(project, "app:/app").record
    assert after.name == before.name
    assert after.stack_id != before.stack_id


def test_the_place_times_umask_and_order_of_flags_change_nothing(project, tmp_path):
    first = sealed_with(project, "app:/app", "app/start:/start")
    other = shutil.copytree(project, tmp_path / "other", symlinks=True)
    os.utime(other / "app/start", (1, 1))
    (other / "app/main.py").chmod(0o664)
    assert sealed_with(other, "app/start:/start", f"{other}/./app/:/app/", "app:/app") == first
    assert str(tmp_path) not in write_stack(first, tmp_path).record_file.read_text()


def test_a_project_can_copy_itself_again_and_again(project):
    put(project, {".git/HEAD": "", "app/__pycache__/a.pyc": "", "env/pyvenv.cfg": "", ".env.example": ""})
    put(project, {".dockerignore": "\ufeff# mine\r\n.env\r\napp/data\r\n!app/data/link\r\n", ".env": "KEY=1"})
    first = sealed_with(project, ".:/p")
    names = [".env.example", "app", "app/data/link", "app/empty", "app/main.py", "app/start"]
    assert list(members(first)) == [f"/p/{name}" for name in names]
    write_stack(first, project)
    assert sealed_with(project, ".:/p") == first


def test_the_stored_stack_needs_no_source_and_notices_edits(project, tmp_path):
    sealed = sealed_with(project, "app:/app")
    stack = write_stack(sealed, tmp_path / "out")
    shutil.rmtree(project)
    assert load_sealed(read_stack(stack.record_file)) == sealed
    assert load_sealed(write_stack(seal(stack.record), stack.root)) == sealed
    assert "\nADD copied.tar /\n\nENV PATH" in stack.dockerfile.read_text()
    (stack.root / archive_path(stack.record)).write_bytes(sealed.archive.replace(b"\r\n", b"\n"))
    for use in (lambda: load_sealed(stack), lambda: write_stack(sealed, stack.root)):
        with pytest.raises(InputError, match=r"copied\.tar"):
            use()
    remove_stack(stack)
    assert not stack.context.exists()


def test_git_with_crlf_checks_the_context_out_unchanged(project, tmp_path):
    stack = write_stack(sealed_with(project, "app:/app"), tmp_path / "repo")
    git = ["git", "-C", stack.root, "-c", "core.autocrlf=true"]
    for command in (["init", "-q"], ["add", "."], ["checkout-index", "-a", f"--prefix={tmp_path}/copy/"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    assert b"\r\n" in (tmp_path / "copy/lockfiles" / stack.lockfile.name).read_bytes()
    for path in stack.record.files:
        if path.startswith("dockerfiles/"):
            assert (tmp_path / "copy" / path).read_bytes() == (stack.root / path).read_bytes()
    (stack.context / ".gitattributes").unlink()
    assert load_sealed(stack).record == stack.record


@pytest.mark.parametrize(
    "files",
    [
        {".env": "A=1"},
        {".env-prod": "A=1"},
        {"deploy/.env.production": "A=1"},
        {".streamlit/secrets.toml": "a = 1"},
        {".ssh/config": ""},
        {"cut.pem": private_key("EC")[:99]},
        {"pkcs8.pem": private_key("ENCRYPTED")},
        {"rsa.pem": private_key("RSA", f"Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,{'0F' * 16}\n\n")},
        {"account.json": json.dumps({"private_key": private_key()})},
        {"settings.py": f"TOKEN = '{hub_token()}'"},
        {"digits.py": f"TOKEN = 'hf_{noise(34)}'"},
        {"clone.sh": f"gh auth login --with-token <<< {github_token()}"},
        {"store.py": f"URL = '{login_url('ann:' + noise(12), 'db/app', 'postgresql')}'"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_secret_goes_in_only_by_name(project, files):
    put(project / "app", files)
    with pytest.raises(InputError, match="looks like a secret") as caught:
        sealed_with(project, "app:/app")
    assert not re.search(
        r"[A-Za-z0-9]{12}", caught.value.message.partition("a secret")[2].partition("List")[0]
    )
    assert list(members(sealed_with(project, f"app/{next(iter(files))}:/secret"))) == ["/secret"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("requirements.txt", f"torch\n--extra-index-url {login_url('user:password')}\n"),
        ("requirements.txt", f"torch\r\n-i {login_url('ci:a/b', 'localhost/simple')}\r\n".encode("utf-16")),
        ("pip.conf", f"[global]\nindex-url = {login_url('t0ken')}\n"),
        ("pyproject.toml", f"[project]\ndependencies = ['a @ {login_url(':$ecr3t', scheme='git+https')}']"),
    ],
    ids=range(4),
)
def test_a_login_in_settings_never_goes_in(project, name, content):
    put(project / "app", {name: content})
    for text in ("app:/app", f"app/{name}:/app/"):
        with pytest.raises(InputError, match="line 2 has a login in a URL"):
            sealed_with(project, text)


def test_ordinary_code_is_no_secret(project):
    files = {
        "requirements.txt": f"-i {login_url('ci:${TOKEN}')}\na @ {login_url('git', 'host/a', 'git+ssh')}@v1",
        "client.py": f"f'{login_url('{user}:{password}')}'  # as in {login_url('user:password')}",
        "store.py": f"URL = os.getenv('DB', '{login_url('dev:dev', 'localhost/app', 'postgresql')}')",
        "secrets.py": "def hf_token(password): ...",
        "README.md": "curl -H 'Authorization: Bearer YOUR_API_KEY' https://acme.io/v1",
        "people.csv": "https://acme.io,ann@acme.io",
        ".env-example": "HF_TOKEN=hf_" + "x" * 34,
    }
    put(project / "code", files)
    assert set(members(sealed_with(project, "code:/c"))) == {f"/c/{name}" for name in files}


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (["app"], "not SRC:DEST"),
        (["app:relative"], "absolute DEST"),
        (["app:/a\nRUN x"], "not SRC:DEST"),
        (["absent:/app"], "No such file"),
        (["app/empty:/app"], "no file"),
        (["app:/opt/x/../venv/lib"], "--with"),
        (["app/start:/bin/"], "/usr/local"),
        (["app/start:/home/envbuild"], "slash"),
        (["app/start:/x", "app/main.py:/x"], "Two copies"),
        (["app:/app", "app/start:/app/data/link/x"], "not a folder"),
    ],
)
def test_a_bad_copy_is_named(project, texts, words):
    with pytest.raises(InputError, match=words):
        sealed_with(project, *texts)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda app: (app / "out").symlink_to("../elsewhere"), "outside"),
        (lambda app: (app / "out").symlink_to(app / "start"), "outside"),
        (lambda app: os.mkfifo(app / "pipe"), "not a file"),
        (lambda app: (app / ".wh.main.py").touch(), "cannot hold"),
        (lambda app: (app / "start").write_bytes(b"#!/bin/sh\r\n"), "CRLF"),
        (lambda app: os.truncate(app / "start", 2**40), "64 MiB"),
        (lambda app: [(app / str(number)).touch() for number in range(20)], "20 files"),
    ],
)
def test_what_an_image_cannot_take_is_named(project, monkeypatch, spoil, words):
    monkeypatch.setattr(own_code, "MOST_ENTRIES", 20)
    spoil(project / "app")
    with pytest.raises(InputError, match=words):
        sealed_with(project, "app:/app")


def test_the_homes_folders_keep_their_modes(project):
    put(project / "home", {".cache/tool/x": ""})
    names = ["/home/envbuild/.cache/tool", "/home/envbuild/.cache/tool/x"]
    assert list(members(sealed_with(project, "home:/home/envbuild"))) == names


def test_a_file_that_changes_during_the_search_is_noticed(project):
    inputs = Inputs(copies=parse_copies(["app:/app"], project, project))
    (project / "app/main.py").write_text("other")
    with pytest.raises(InputError, match="changed while"):
        seal(draft(inputs=inputs))


@pytest.mark.parametrize(
    "text", ["python /app/main.py 'a b' $X", ' [ "python", "/app/main.py", "a b", "$X"]']
)
def test_an_entry_point_replaces_the_server_and_its_default_arguments(project, text):
    record = sealed_with(project, entrypoint=text).record
    spec = image_spec(record)
    assert (spec.entry_point, spec.default_arguments) == (("python", "/app/main.py", "a b", "$X"), ())
    assert record.runtime == draft().runtime


@pytest.mark.parametrize(
    "text", ["", "a 'b", "a && b", "A=1 b", '["a", 1]', '["a"', "'a\nb'", "/app/main.py"]
)
def test_a_bad_entry_point_is_refused(project, text):
    with pytest.raises(InputError, match="--entrypoint"):
        sealed_with(project, "app:/app", entrypoint=text)


def test_an_entry_point_takes_its_key_from_a_variable():
    assert parse_entrypoint("""sh -c 'exec serve --api-key "$KEY" --port 1'""")[0] == "sh"
    for text in ("serve --api-key abc", "sh -c 'DB_PASS=abc exec serve'"):
        with pytest.raises(InputError, match="would be written"):
            parse_entrypoint(text)
