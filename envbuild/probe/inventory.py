"""What an image holds beside its lock, as package URLs. Run as a program, it prints them as JSON."""

from __future__ import annotations

import json
import platform
import re
import site
import sys
from collections.abc import Iterator
from email.parser import HeaderParser
from importlib import metadata
from pathlib import Path
from urllib.parse import quote, urlencode

_LONGEST_LICENCE = 120


def inventory(root: Path = Path("/")) -> dict[str, str]:
    """Each package's URL, with its licence or "". The lock's own wheels are among them."""
    interpreter = {f"pkg:generic/python@{quote(platform.python_version())}": "Python-2.0"}
    return dict(sorted({**interpreter, **dict(_python()), **dict.fromkeys(_debian(root), "")}.items()))


def _python() -> Iterator[tuple[str, str]]:
    """The environment's packages, and those of the Python that it was made from."""
    for found in metadata.distributions(path=site.getsitepackages([sys.prefix, sys.base_prefix])):
        fields = dict(
            HeaderParser().parsestr(found.read_text("METADATA") or found.read_text("PKG-INFO") or "")
        )
        if "Name" in fields and "Version" in fields:
            name = re.sub(r"[-_.]+", "-", fields["Name"]).lower()
            licence = fields.get("License-Expression") or fields.get("License") or ""
            is_name = len(licence) <= _LONGEST_LICENCE and "\n" not in licence and licence != "UNKNOWN"
            yield f"pkg:pypi/{quote(name)}@{quote(fields['Version'])}", licence if is_name else ""


def _debian(root: Path) -> Iterator[str]:
    """Scanners match by the distribution's release and by the source package, so both are given."""
    release = dict(re.findall(r'^(\w+)="?([^"\n]*)', _text(root / "etc/os-release"), re.MULTILINE))
    vendor = release.get("ID", "debian")
    for stanza in _text(root / "var/lib/dpkg/status").split("\n\n"):
        fields = dict(re.findall(r"^([\w-]+): (.*)", stanza, re.MULTILINE))
        if not fields.get("Status", "").endswith(" installed"):
            continue
        qualifiers = {
            "arch": fields.get("Architecture"),
            "distro": f"{vendor}-{release['VERSION_ID']}" if "VERSION_ID" in release else None,
            "upstream": fields.get("Source", "").replace(" (", "@").rstrip(")"),
        }
        query = urlencode({key: value for key, value in qualifiers.items() if value})
        yield f"pkg:deb/{quote(vendor)}/{quote(fields['Package'])}@{quote(fields['Version'])}?{query}"


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError:
        return ""


if __name__ == "__main__":
    print(json.dumps(inventory()))
