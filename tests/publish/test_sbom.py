"""The bill of materials. With --tools, it is compared with syft's scan of a real image."""

import json
import os
import subprocess

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from msgspec.structs import replace
from packageurl import PackageURL

from envbuild import api
from envbuild.paths import shipped_root
from envbuild.probe.inventory import inventory
from envbuild.publish.sbom import DescribedImage, sbom
from envbuild.stack.installer import installer_pin
from envbuild.stack.store import find_stack, read_stack, stacks_in
from tests.support.demo_matrix import IMAGE_ID, NEW, write_matrix, write_report
from tests.support.deploy import REFERENCE, list_as_published, program

STATUS = """\
Package: libstdc++6
Status: install ok installed
Architecture: amd64
Source: gcc-12 (12.2.0-14)
Version: 1:12.2.0-14+deb12u1
Description: a library
 Package: not-a-field

Package: removed
Status: deinstall ok config-files
Version: 1
"""


def components(text):
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    return {component["name"]: component for component in json.loads(text)["components"]}


def test_the_largest_shipped_stack_has_every_wheel_and_no_login():
    record = read_stack(max(stacks_in(shipped_root()), key=lambda path: path.stat().st_size)).record
    first, second, *rest = record.wheels
    private = replace(first, source="https://ci:hunter2@index.example/simple", license="Ours", private=True)
    wheels = (private, replace(second, license="Apache 2.0", via=(first.name,)), *rest)
    text = sbom(replace(record, wheels=wheels), DescribedImage(reference=REFERENCE))
    found = components(text)
    hashes = {name: part["hashes"][0]["content"] for name, part in found.items() if "purl" in part}
    assert hashes == {pin.name: pin.sha256 for pin in (installer_pin(record.platform), *wheels)}
    assert [found[pin.name]["purl"].split("/")[0] for pin in wheels[:2]] == ["pkg:generic", "pkg:pypi"]
    assert found[second.name]["licenses"] == [{"license": {"id": "Apache-2.0"}}]
    graph = {entry["ref"]: entry.get("dependsOn") for entry in json.loads(text)["dependencies"]}
    assert found[second.name]["bom-ref"] in graph[found[first.name]["bom-ref"]]
    assert ("index.example" in text, "hunter2" in text) == (True, False)


def test_a_report_adds_what_the_image_holds_beside_its_lock(tmp_path):
    write_matrix(tmp_path)
    record = find_stack(NEW, tmp_path).record
    list_as_published(tmp_path, record)
    before = api.export(NEW, format="cyclonedx", out=tmp_path)
    assert "pip and setuptools" in before.notes[0]
    assert "pip" not in components(before.files[0].read_text())

    for path, text in {"var/lib/dpkg/status": STATUS, "etc/os-release": 'ID=debian\nVERSION_ID="12"'}.items():
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
    listed = inventory(tmp_path) | {"pkg:pypi/demo@3.0.0": ""}
    write_report(tmp_path, record, {"sm_80": "served"}, IMAGE_ID, inventory=listed)
    write_report(
        tmp_path, record, {"sm_80": "served"}, "sha256:" + "2" * 64, 2, inventory={"pkg:pypi/x@1": ""}
    )
    text = api.export(NEW, format="cyclonedx", out=tmp_path).files[0].read_text()
    found = components(text)
    library = PackageURL.from_string(found["libstdc++6"]["purl"])
    assert (library.namespace, library.version) == ("debian", "1:12.2.0-14+deb12u1")
    assert library.qualifiers == {"arch": "amd64", "distro": "debian-12", "upstream": "gcc-12@12.2.0-14"}
    assert (found["debian"]["type"], found["pytest"]["version"]) == ("operating-system", pytest.__version__)
    assert not {"removed", "not-a-field", "x"} & found.keys()
    assert "demo@3.0.0" not in text


@pytest.mark.tools
@pytest.mark.container
def test_syft_finds_the_same_packages_in_the_image(mlx_stack, mlx_image, tmp_path):
    def identities(parts):
        purls = (PackageURL.from_string(part["purl"]) for part in parts if "purl" in part)
        return {
            (p.type, p.name, p.version, p.qualifiers.get("upstream"))
            for p in purls
            if p.type in ("deb", "pypi")
        }

    scan = [program("syft"), "--quiet", f"docker:{mlx_image.image}", "--output", "syft-json"]
    printed = subprocess.check_output(scan, env=os.environ | {"SYFT_CHECK_FOR_APP_UPDATE": "false"})
    scanned = [found for found in json.loads(printed)["artifacts"] if found["purl"]]
    not_bundled = [found for found in scanned if "/_vendor/" not in found["locations"][0]["path"]]
    exported = api.export(mlx_stack, format="cyclonedx", image=mlx_image.image, out=tmp_path)
    ours = identities(json.loads(exported.files[0].read_text())["components"])
    uv = installer_pin("x86_64")
    assert ours == identities(not_bundled) | {("pypi", uv.name, uv.version, None)}
