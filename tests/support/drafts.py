"""Small stack records, for tests of what is made from a record."""

import hashlib

from packaging.utils import parse_wheel_filename

from envbuild.stack.record import Pin, Record, Runtime, Support


def pin(name, group="rest", version="1.0", unpacked=100, **fields):
    """A pin of a wheel that does not exist."""
    sha256 = hashlib.sha256(f"{name} {version}".encode()).hexdigest()
    filename = f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
    return Pin(name, version, filename, sha256, 10, unpacked, group, **fields)


def pin_of(wheel, group="rest", **fields):
    name, version, _, _ = parse_wheel_filename(wheel.name)
    data = wheel.read_bytes()
    sha256 = hashlib.sha256(data).hexdigest()
    return Pin(name, str(version), wheel.name, sha256, len(data), len(data), group, **fields)


def runtime(**fields):
    return Runtime(
        **{"command": ("demo",), "model_args": ("{model}",), "port": 8000, "health": "/", **fields}
    )


def draft(*wheels, **fields):
    defaults = {
        "format": 1,
        "name": "demo-1.0-cpu-py312-x86_64",
        "stack_id": "",
        "engine": "demo",
        "package": "demo",
        "version": "1.0",
        "python": "3.12",
        "platform": "x86_64",
        "base_image": "localhost/no-such-base:1",
        "cutoff": "2026-01-01T00:00:00Z",
        "runtime": runtime(),
        "archs": {"cpu": Support()},
        "wheels": wheels or (pin("demo", "engine"), pin("helper")),
    }
    return Record(**{**defaults, **fields})
