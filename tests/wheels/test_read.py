import hashlib
import io
import random
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest
from msgspec.structs import replace

from envbuild.errors import InputError
from envbuild.wheels.elf import read_library
from envbuild.wheels.facts import Assembler, CodeSet, Library
from envbuild.wheels.read import read_installed, read_stream, read_wheel
from tests.support.wheel import build_wheel, container, shared_library

TORCH_SYMBOLS = (
    "_ZN2at5emptyEv",
    "_ZN5torch3jit1fEv",
    "_ZNK3c106Tensor3dimEv",
    "_ZTVN3c105ErrorE",
    "aoti_torch_get_dim",
    "torch_call_dispatcher",
)


@pytest.fixture(scope="module")
def library():
    return shared_library(
        container(["80", "90a"], {"90": "8.7"}) * 3,
        soname="libdemo.so.1",
        needs=["libcudart.so.12", "libcuda.so.1"],
        imports=[*TORCH_SYMBOLS, "cuTensorMapEncodeTiled", "cudaMalloc", "cublasCreate", "_Z1fN3c106DeviceE"],
        weak_imports=["cuOptional", "_ZN2at8optionalEv"],
        exports=["_ZN3c104mineEv", "cuMine", "PyInit_demo"],
        glibc="2.38",
    )


def claim_size(wheel, member, size):
    """Rewrite a wheel so that its list of files gives `member` another unpacked size."""
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.getinfo(member).file_size = size
        archive.comment = b"rewritten"


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED])
def test_a_library_is_read_in_full(tmp_path, library, compression):
    wheel = build_wheel(tmp_path, files={"demo/lib/libdemo.so.1.2": library}, compression=compression)
    assert read_wheel(wheel).libraries == (
        Library(
            path="demo/lib/libdemo.so.1.2",
            crc=zlib.crc32(library),
            soname="libdemo.so.1",
            needs=("libcudart.so.12", "libcuda.so.1", "libc.so.6"),
            glibc="2.38",
            code=(CodeSet(3, ("80", "90a"), {"90": "8.7"}),),
            driver_calls=("cuTensorMapEncodeTiled",),
            torch_imports=TORCH_SYMBOLS,
            torch_exports=("_ZN3c104mineEv",),
        ),
    )


def test_metadata(tmp_path):
    requires = ("torch==2.7.0", 'ray>=2; extra == "ray"')
    wheel = build_wheel(tmp_path, "My.Demo", "1.0+cu128", requires=requires, requires_python=">=3.9")
    facts = read_wheel(wheel)
    assert (facts.name, facts.version, facts.requires) == ("my-demo", "1.0+cu128", requires)
    assert (facts.requires_python, facts.size) == (">=3.9", wheel.stat().st_size)
    assert facts.sha256 == hashlib.sha256(wheel.read_bytes()).hexdigest()


def test_a_renamed_wheel_is_known_by_its_metadata(tmp_path):
    facts = read_wheel(build_wheel(tmp_path).rename(tmp_path / "download (1).zip"))
    assert (facts.name, facts.version, facts.filename) == ("demo", "1.0", "download (1).zip")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["License-Expression: MIT OR Apache-2.0", "License: other"], "MIT OR Apache-2.0"),
        (["License: BSD 3-Clause"], "BSD 3-Clause"),
        (["License: Permission is granted", "        to anyone"], None),
        (["License: UNKNOWN"], None),
    ],
)
def test_only_a_short_licence_is_kept(tmp_path, lines, expected):
    assert read_wheel(build_wheel(tmp_path, metadata=lines)).license == expected


def test_an_installed_wheel_has_the_paths_and_libraries_that_were_predicted(tmp_path, library):
    files = {
        "demo/__init__.py": "raise SystemExit('imported')",
        "demo/libscript.so": "INPUT(libdemo.so.1)",
        "demo/bin/ptxas-blackwell": shared_library(exports=["lto_90a", "lto_120"]),
        "demo-1.0.data/platlib/demo/_C.abi3.so": library,
        "demo-1.0.data/purelib/top.py": "",
        "demo-1.0.data/scripts/tool": "#!/bin/sh",
        "demo-1.0.data/data/share/demo.txt": "",
    }
    wheel, venv = build_wheel(tmp_path, files=files), tmp_path / "venv"
    uv = [sys.executable, "-m", "uv", "--no-cache", "--no-config", "--offline", "-q"]
    subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
    subprocess.run([*uv, "pip", "install", "--python", venv, "--no-index", wheel], check=True)
    (dist_info,) = venv.glob("lib/*/site-packages/demo-1.0.dist-info")

    predicted, installed = read_wheel(wheel), read_installed(dist_info)
    assert installed.files.keys() == predicted.files.keys()
    assert [lib.path for lib in predicted.libraries] == ["demo/_C.abi3.so"]
    assert [replace(lib, crc=0) for lib in installed.libraries] == [replace(predicted.libraries[0], crc=0)]
    assert (
        installed.assemblers
        == predicted.assemblers
        == (Assembler("demo/bin/ptxas-blackwell", ("90a", "120")),)
    )

    (dist_info.parent / "demo/_C.abi3.so").write_bytes(shared_library(soname="another.so"))
    assert read_installed(dist_info).files == installed.files
    assert installed.files["top.py"] != installed.files["demo/__init__.py"]

    (dist_info.parent / "demo/_C.abi3.so").unlink()
    assert read_installed(dist_info).libraries == ()


@pytest.mark.parametrize("keep", [5, 64, 3000, -1])
def test_a_truncated_library_is_unreadable_not_empty(tmp_path, library, keep):
    (found,) = read_wheel(build_wheel(tmp_path, files={"demo/_C.so": library[:keep]})).libraries
    assert "damaged ELF headers" in found.unreadable


def test_a_library_without_section_headers_is_unreadable(library):
    stripped = bytearray(library)
    struct.pack_into("<Q", stripped, 0x28, 0)
    struct.pack_into("<HH", stripped, 0x3C, 0, 0)
    assert "no section headers" in read_library(io.BytesIO(stripped), "x.so", 0).unreadable


def test_damage_to_elf_headers_ends_in_an_answer(tmp_path, library):
    chance, unreadable = random.Random(1), 0
    places = [*range(4, 64), *range(struct.unpack_from("<Q", library, 0x28)[0], len(library))]
    for _ in range(150):
        damaged = bytearray(library)
        for at in chance.sample(places, 6):
            damaged[at] = chance.choice([0, 1, 0x7F, 0xFF])
        (tmp_path / "x.so").write_bytes(damaged)
        with (tmp_path / "x.so").open("rb") as stream:
            unreadable += bool(read_library(stream, "x.so", 0).unreadable)
    assert unreadable > 10


def test_damage_anywhere_in_a_wheel_is_refused_or_harmless(tmp_path, library):
    wheel = build_wheel(tmp_path, files={"demo/_C.so": library, "demo/a.py": "print('hello')\n" * 9})
    sound, data = read_wheel(wheel), wheel.read_bytes()
    chance, refused = random.Random(2), 0
    for _ in range(300):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] ^= chance.randrange(1, 256)
        wheel.write_bytes(damaged)
        try:
            facts = read_wheel(wheel, "")
        except InputError:
            refused += 1
        else:
            assert (facts.libraries, facts.files) == (sound.libraries, sound.files)
    assert refused > 200


@pytest.mark.parametrize("data", [b"", b"<html>502</html>", b"PK\5\6" + bytes(18)])
def test_what_is_no_wheel_is_refused(data):
    with pytest.raises(InputError, match=r"x\.whl is not a readable wheel"):
        read_stream(io.BytesIO(data), "x.whl", "")


@pytest.mark.parametrize(
    ("members", "size", "limit"),
    [
        (["demo/0.so"], 1 << 50, "8 GiB"),
        ([f"demo/{n}.so" for n in range(5)], 7 << 30, "32 GiB"),
        (["demo-1.0.dist-info/METADATA"], 1 << 30, "16 MiB"),
    ],
)
def test_an_absurd_size_is_refused_at_a_stated_limit(tmp_path, members, size, limit):
    wheel = build_wheel(tmp_path, files={f"demo/{n}.so": "" for n in range(5)})
    for member in members:
        claim_size(wheel, member, size)
    with pytest.raises(InputError, match=f"the limit is {limit}") as caught:
        read_wheel(wheel)
    assert caught.value.code == "wheel-too-large"


def test_a_member_is_not_unpacked_past_the_size_it_claims(tmp_path, library):
    wheel = build_wheel(tmp_path, files={"demo/_C.so": library + bytes(5_000_000)})
    claim_size(wheel, "demo/_C.so", 100)
    with pytest.raises(InputError, match="larger than it claims"):
        read_wheel(wheel)
