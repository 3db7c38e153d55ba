"""The direct builder's parts that need no base image."""

import gzip
import io
import os
import resource
import subprocess
import sys
import tarfile
from concurrent.futures import Executor

import msgspec
import pytest
import uv
import zstandard
from elftools.elf.elffile import ELFFile

from envbuild.errors import InputError
from envbuild.image.direct.installation import Installation, Venv
from envbuild.image.direct.plan import wheel_groups
from envbuild.image.direct.rootfs import unpack
from envbuild.image.direct.survey import lacking_packages
from envbuild.image.direct.toolkit import driver_stub
from envbuild.image.direct.wheel_layers import WheelInstaller
from envbuild.oci.layer import LayerWriter, Permissions
from envbuild.paths import shipped_root
from envbuild.stack.recipe import image_spec
from envbuild.stack.store import read_stack, stacks_in
from envbuild.wheels.archive import Archive
from tests.support.drafts import draft, pin
from tests.support.wheel import build_wheel

VERSION = "{}.{}".format(*sys.version_info)
EVERY_KIND = {
    "my_tool/__init__.py": "class Main:\n    def run(): print('ran')\n",
    "my_tool-1.0.data/scripts/rewritten": "#!python\nprint('script')\n",
    "my_tool-1.0.data/scripts/kept": "#!/bin/sh\necho kept\n",
    "my_tool-1.0.data/data/share/man/tool.1": "manual",
    "my_tool-1.0.data/headers/tool.h": "header",
    "my_tool-1.0.data/platlib/beside.py": "",
    "my_tool-1.0.dist-info/entry_points.txt": "[console_scripts]\nMy-Tool = my_tool:Main.run [extra]\n",
}


def installed(wheel, root):
    with wheel.open("rb") as stream:
        installation = Installation(Archive(stream, wheel.name), Venv(str(root), VERSION))
        return {
            file.path: (
                file.content if isinstance(file.content, bytes) else installation.read(file.content),
                file.executable,
            )
            for file in installation.files()
        }


def test_a_wheel_is_laid_out_as_uv_does(tmp_path):
    wheel, root = build_wheel(tmp_path, "my-tool", files=EVERY_KIND), tmp_path / "v"
    quiet = [uv.find_uv_bin(), "--quiet", "--no-config", "--no-cache"]
    subprocess.run([*quiet, "venv", "--python", sys.executable, root], check=True)
    before = set(root.rglob("*"))
    env = {**os.environ, "UV_NO_INSTALLER_METADATA": "1"}
    subprocess.run([*quiet, "pip", "install", "--no-index", "-p", root, wheel], check=True, env=env)
    new = (path for path in set(root.rglob("*")) - before if path.is_file() and path.name != ".lock")
    theirs = {str(path): (path.read_bytes(), bool(path.stat().st_mode & 0o100)) for path in new}
    ours = installed(wheel, root)

    launcher, record = f"{root}/bin/My-Tool", next(path for path in ours if path.endswith("RECORD"))
    assert ours.keys() == theirs.keys()
    assert {path for path in ours if ours[path] != theirs[path]} == {launcher, record}
    rows = set(ours[record][0].splitlines()) ^ set(theirs[record][0].splitlines())
    assert {row.partition(b",")[0] for row in rows} == {b"../../../bin/My-Tool"}
    (root / "bin/My-Tool").write_bytes(ours[launcher][0])
    assert subprocess.check_output([launcher]) == b"ran\n"


UNUSUAL = {
    "my_tool/no\u00a0break.txt": "",
    "my_tool/two\nlines.txt": "",
    "My_Tool-1.0.data/scripts/flags": "#!python -u\nprint('flags')\n",
    "My_Tool-1.0.data/scripts/windows": "#!pythonw.exe\r\nprint('windows')\r\n",
    "My_Tool-1.0.data/scripts/bare": "#!python3",
    "My_Tool-1.0.data/scripts/empty": "",
    "my.tool-1.0.0.data/purelib/other_spelling.py": "",
    "my_tool-1.0.data/data/not-a-script": "#!python\n",
}


def test_an_unusual_wheel_is_laid_out_as_pip_does(tmp_path):
    wheel, root = build_wheel(tmp_path, "my-tool", files=EVERY_KIND | UNUSUAL), tmp_path / "v"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root], check=True)
    before = set(root.rglob("*"))
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", root / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", "--no-compile", wheel], check=True)
    pips_own = ("INSTALLER", "REQUESTED", "direct_url.json")
    new = (path for path in set(root.rglob("*")) - before if path.is_file() and path.name not in pips_own)
    theirs = {str(path): path.read_bytes() for path in new}
    ours = {path: content for path, (content, _) in installed(wheel, root).items()}

    assert ours.keys() == theirs.keys()
    assert {os.path.basename(path) for path in ours if ours[path] != theirs[path]} == {"My-Tool", "RECORD"}


def test_a_layer_may_have_more_wheels_than_a_process_has_files(tmp_path):
    wheels = [build_wheel(tmp_path, f"p{number}") for number in range(100)]
    sink, limits = io.BytesIO(), resource.getrlimit(resource.RLIMIT_NOFILE)
    writer, installer = LayerWriter(sink), WheelInstaller(image_spec(draft()), None, Executor(), tmp_path)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 20, limits[1]))
    try:
        installer.install(wheels, writer, lambda _count: None)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    writer.finish()
    with tarfile.open(fileobj=io.BytesIO(sink.getvalue())) as layer:
        assert sum(name.endswith("/__init__.py") for name in layer.getnames()) == len(wheels)


@pytest.mark.parametrize(
    "files",
    [
        {"../outside": ""},
        {"/etc/passwd": ""},
        {"demo-1.0.data/data/../../etc/passwd": ""},
        {"demo-1.0.data/elsewhere/file": ""},
        {"demo-1.0.data/scripts/python": ""},
        {"demo-1.0.dist-info/entry_points.txt": "[console_scripts]\n../../x = a:b\n"},
        {"demo-1.0.dist-info/entry_points.txt": "no section"},
    ],
)
def test_a_wheel_stays_in_its_place(tmp_path, files):
    with pytest.raises(InputError, match=r"demo-1\.0-py3-none-any\.whl"):
        installed(build_wheel(tmp_path, files=files), "/opt/venv")


def test_an_added_wheel_changes_one_layer():
    pins = [pin(f"package{number}") for number in range(60)]
    before, after = (set(wheel_groups(image_spec(draft(*some)))) for some in (pins[1:], pins))
    assert len(before) > 1
    assert (len(before - after), len(after - before)) == (1, 1)


def test_layers_keep_the_install_order_and_dockers_limit():
    many = [msgspec.structs.replace(pin(f"p{n}"), size=10**7 * (n + 1)) for n in range(200)]
    records = [draft(*many), *(read_stack(path).record for path in stacks_in(shipped_root()))]
    for record in records:
        groups = wheel_groups(image_spec(record))
        place = {wheel.name: number for number, group in enumerate(groups) for wheel in group}
        assert len(groups) <= 80
        assert sum(map(len, groups)) == len(place) == len(record.wheels)
        assert all(place[p.name] > place[loser] for p in record.wheels for loser in p.overwrites)


def test_the_driver_stub_links_and_loads(tmp_path):
    (tmp_path / "libcuda.so").write_bytes(driver_stub([b"cuInit", b"cuLaunch_ptsz"], "x86_64"))
    link = [
        "gcc",
        "-shared",
        "-fPIC",
        "-xc",
        "-",
        "-o",
        tmp_path / "a.so",
        f"-L{tmp_path}",
        "-lcuda",
        "-Wl,-z,defs",
    ]
    for name, code in (("cuOther", 1), ("cuInit", 0)):
        source = f"int {name}(int); int f(void) {{ return {name}(0); }}"
        assert subprocess.run(link, input=source, text=True, capture_output=True).returncode == code
    assert b"libcuda.so.1\0" in (tmp_path / "a.so").read_bytes()
    load = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).cuLaunch_ptsz()"
    subprocess.run([sys.executable, "-c", load, tmp_path / "libcuda.so"], check=True)


def test_the_driver_stub_for_another_cpu():
    elf = ELFFile(io.BytesIO(driver_stub([b"cuInit"], "aarch64")))
    assert elf.get_machine_arch() == "AArch64"
    assert [symbol.name for symbol in elf.get_section_by_name(".dynsym").iter_symbols()] == ["", "cuInit"]


def tar(path, entries):
    """Bytes are a file, text is a link, a tuple is a hard link, and a number is a folder's mode."""
    with tarfile.open(path, "w:gz") as archive:
        for name, content in entries.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size = len(content)
            elif isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
            elif isinstance(content, tuple):
                member.type, (member.linkname,) = tarfile.LNKTYPE, content
            else:
                member.type, member.mode = tarfile.DIRTYPE, content
            archive.addfile(member, io.BytesIO(content) if isinstance(content, bytes) else None)
    return path


def test_a_base_is_unpacked_as_its_layers_say_and_never_outside_its_folder(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    lower = {
        "lib": "usr/lib",
        "tmp": 0o1777,
        "usr/lib/libz.so.1.2": b"old",
        "usr/lib/libgone.so": b"",
        "opt/python/old": b"",
        "away": str(outside),
        "loop": "loop",
    }
    upper = {
        "lib/libz.so.1.2": b"new",
        "lib/libz.so.1": "/lib/libz.so.1.2",
        "usr/lib/.wh.libgone.so": b"",
        "opt/python/new": b"1",
        "opt/python/.wh..wh..opq": b"",
        "away/python": b"",
        "loop/python": b"",
    }
    rootfs = unpack([tar(tmp_path / "1", lower), tar(tmp_path / "2", upper)], tmp_path / "a/root")
    assert sorted(os.listdir(rootfs.on_host("/lib"))) == ["libz.so.1", "libz.so.1.2"]
    assert (rootfs.folder / "usr/lib/libz.so.1").read_bytes() == b"new"
    assert os.listdir(rootfs.on_host("/opt/python")) == ["new"]
    assert rootfs.permissions == {"/tmp": Permissions(0o1777)}
    with pytest.raises(InputError, match="leaves the image's tree"):
        unpack([tar(tmp_path / "3", {"../../outside/python": b""})], tmp_path / "b/root")
    assert not os.listdir(outside)


def test_a_base_may_be_packed_with_zstd_and_name_its_python_by_a_hard_link(tmp_path):
    layer = tar(tmp_path / "1", {"bin/tool": b"code", "bin/python": ("bin/tool",), "python3": ("bin/tool",)})
    layer.write_bytes(zstandard.compress(gzip.decompress(layer.read_bytes())))
    rootfs = unpack([layer], tmp_path / "root")
    assert [rootfs.read(path) for path in ("/bin/python", "/python3", "/bin/tool")] == [b"code", b"code", b""]


def test_packages_count_only_when_installed_in_the_wanted_version(tmp_path):
    status = b"Package: a\nStatus: install ok installed\nArchitecture: amd64\nVersion: 1.2\n\n"
    status += (
        b"Package: b\nStatus: deinstall ok config-files\n\nPackage: c\nStatus: install ok not-installed\n"
    )
    rootfs = unpack([tar(tmp_path / "1", {"var/lib/dpkg/status": status})], tmp_path / "root")
    wanted = ["a", "a=1.2", "a:amd64", "a=1.3", "b", "c", "d"]
    assert lacking_packages(rootfs, wanted) == ["a=1.3", "b", "c", "d"]
