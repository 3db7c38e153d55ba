"""A CycloneDX bill of materials for a stack, or for one image of it.

Its timestamp is the stack's cut-off, so publishing again attaches no second copy. A private wheel is a
pkg:generic, so that no scanner takes it for a public namesake. The property envbuild:not-listed says what
is left out.
"""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterator, Mapping
from datetime import datetime

from cyclonedx.contrib.license.factories import LicenseFactory
from cyclonedx.model import ExternalReference, ExternalReferenceType, HashAlgorithm, HashType, Property, XsUri
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType, Pedigree
from cyclonedx.model.license import License
from cyclonedx.output.json import JsonV1Dot6
from msgspec import Struct
from packageurl import PackageURL
from packaging.utils import canonicalize_version

from envbuild import __version__
from envbuild.errors import InputError
from envbuild.index.settings import without_credentials
from envbuild.stack.installer import installer_pin
from envbuild.stack.record import Compat, Pin, Record, SourceBuild
from envbuild.stack.report import Report

SBOM_TYPE = "application/vnd.cyclonedx+json"

# Only names that can mean one licence. "BSD License" can mean several, and stays a name.
_SPDX_SPELLINGS = {
    r"(the )?mit license": "MIT",
    r"isc license( \(iscl\))?": "ISC",
    r"apache( software)?( license,?)?( version)? 2(\.0)?( license|, january 2004)?": "Apache-2.0",
    r"bsd[ -]3-clause( license)?": "BSD-3-Clause",
    r"bsd[ -]2-clause( license)?": "BSD-2-Clause",
}


class DescribedImage(Struct, frozen=True):
    """What is known of an image beyond its stack's record. `reference` is REPOSITORY@DIGEST."""

    image_id: str | None = None
    reference: str | None = None
    base_image: str | None = None
    unpinned: tuple[str, ...] = ()
    inventory: Mapping[str, str] = {}

    @classmethod
    def of_report(cls, report: Report, reference: str | None) -> DescribedImage:
        return cls(report.image_id, reference, report.base_image, report.unpinned, report.inventory)


def _sha256(digest: str) -> list[HashType]:
    return [HashType(alg=HashAlgorithm.SHA_256, content=digest.removeprefix("sha256:"))]


def _licences(name: str | None) -> list[License]:
    if not name:
        return []
    ids = (spdx for pattern, spdx in _SPDX_SPELLINGS.items() if re.fullmatch(pattern, name, re.IGNORECASE))
    return [LicenseFactory().make_from_string(next(ids, name))]


def _wheel(pin: Pin) -> Component:
    """Scanners would give a private wheel the vulnerabilities of a public namesake, so it is `generic`."""
    qualifiers = {"file_name": pin.filename}
    if pin.private:
        qualifiers["checksum"] = f"sha256:{pin.sha256}"
    if pin.source and "://" in pin.source:
        key = "download_url" if pin.source.endswith(".whl") else "repository_url"
        qualifiers[key] = without_credentials(pin.source)
    kind = "generic" if pin.private else "pypi"
    return Component(
        name=pin.name,
        version=pin.version,
        bom_ref=f"{pin.name}=={pin.version}",
        purl=PackageURL(kind, name=pin.name, version=pin.version, qualifiers=qualifiers),
        hashes=_sha256(pin.sha256),
        licenses=_licences(pin.license),
        pedigree=_pedigree(pin, pin.build) if pin.build else None,
    )


def _pedigree(pin: Pin, build: SourceBuild) -> Pedigree:
    """The source that a wheel was built from, and what built it. None of that is in the image."""
    source = build.source
    kind = (
        ExternalReferenceType.VCS
        if (source.url or "").startswith("git+")
        else ExternalReferenceType.DISTRIBUTION
    )
    archive = Component(
        type=ComponentType.FILE,
        name=source.filename,
        bom_ref=f"source of {pin.name}",
        hashes=_sha256(source.sha256),
        external_references=[ExternalReference(type=kind, url=XsUri(source.url))] if source.url else [],
    )
    tools = ", ".join(f"{wheel.name} {wheel.version} (sha256:{wheel.sha256})" for wheel in build.wheels)
    return Pedigree(ancestors=[archive], notes=f"Built by envbuild on {build.base_image}, with {tools}.")


def _beside_the_lock(record: Record, inventory: Mapping[str, str]) -> Iterator[Component]:
    """The venv's own pip, the base's Python and Debian packages, and the distribution that they are of."""
    locked = {(pin.name, canonicalize_version(pin.version)) for pin in record.wheels}
    distributions = set()
    for url, licence in inventory.items():
        try:
            purl = PackageURL.from_string(url)
        except ValueError as error:
            raise InputError(
                "bad-file", f"The image's inventory has {url!r}, which is no package URL."
            ) from error
        if purl.type == "pypi" and (purl.name, canonicalize_version(purl.version or "")) in locked:
            continue
        if isinstance(purl.qualifiers, dict) and "distro" in purl.qualifiers:
            distributions.add(purl.qualifiers["distro"])
        yield Component(
            name=purl.name, version=purl.version, bom_ref=url, purl=purl, licenses=_licences(licence)
        )
    for distribution in distributions:
        name, _, version = distribution.rpartition("-")
        yield Component(type=ComponentType.OPERATING_SYSTEM, name=name, version=version, bom_ref=distribution)


def _copied_files(record: Record) -> Iterator[Component]:
    files = {entry.path: entry.sha256 for copy in record.inputs.copies for entry in copy.entries}
    for path, sha256 in files.items():
        if sha256:
            yield Component(
                type=ComponentType.FILE, name=path, bom_ref=f"file:{path}", hashes=_sha256(sha256)
            )


def _compat_libraries(compat: Compat) -> Component:
    qualifiers = {"download_url": without_credentials(compat.url), "checksum": f"sha256:{compat.sha256}"}
    return Component(
        name="cuda-compat",
        version=compat.version,
        bom_ref="cuda-compat",
        purl=PackageURL("generic", name="cuda-compat", version=compat.version, qualifiers=qualifiers),
        hashes=_sha256(compat.sha256),
        licenses=_licences("NVIDIA Proprietary Software"),
    )


def _subject(record: Record, image: DescribedImage) -> Component:
    facts = [("stack-id", record.stack_id), *(("unpinned", item) for item in image.unpinned)]
    facts += [("advisory", f"{applied.id}: {applied.change}") for applied in record.advisories]
    facts += [("not-listed", what) for what in not_listed(record, image)]
    if image.image_id:
        facts.append(("image-id", image.image_id))
    subject = Component(
        type=ComponentType.CONTAINER,
        name=record.name,
        version=record.version,
        bom_ref="image",
        properties=[Property(name=f"envbuild:{name}", value=value) for name, value in facts],
    )
    if image.reference:
        repository, _, digest = image.reference.partition("@")
        name = repository.rpartition("/")[2]
        subject.purl = PackageURL("oci", name=name, version=digest, qualifiers={"repository_url": repository})
        subject.hashes = _sha256(digest)
    return subject


def not_listed(record: Record, image: DescribedImage) -> list[str]:
    """What the image holds and the bill leaves out."""
    parts = ["libraries bundled inside wheels or programs"]
    if not image.inventory:
        parts.append("the venv's pip and setuptools, and the base image's packages")
    if record.runtime.toolkit_image:
        parts.append("the files of the copied CUDA toolkit")
    return parts


def sbom(record: Record, image: DescribedImage) -> str:
    """The text depends on the arguments alone, so publishing again attaches no second copy."""
    wheels = {pin.name: _wheel(pin) for pin in record.wheels}
    # The image keeps the uv that installed the wheels.
    parts = {part.bom_ref.value: part for part in (_wheel(installer_pin(record.platform)), *wheels.values())}
    others = [*_beside_the_lock(record, image.inventory), *_copied_files(record)]
    if record.compat:
        others.append(_compat_libraries(record.compat))
    sources = {
        "base-image": image.base_image or record.base_image,
        "toolkit-image": record.runtime.toolkit_image,
    }
    others += [
        Component(type=ComponentType.CONTAINER, name=n, bom_ref=ref) for ref, n in sources.items() if n
    ]

    identity = image.reference or image.image_id or record.stack_id
    bom = Bom(components=[*parts.values(), *others], serial_number=uuid.uuid5(uuid.NAMESPACE_URL, identity))
    bom.metadata.component = subject = _subject(record, image)
    bom.metadata.timestamp = datetime.fromisoformat(record.cutoff.replace("Z", "+00:00"))
    tool = Component(type=ComponentType.APPLICATION, name="envbuild", version=__version__, bom_ref="envbuild")
    bom.metadata.tools.components.add(tool)
    bom.register_dependency(subject, bom.components)
    for name, wheel in wheels.items():
        bom.register_dependency(wheel, [wheels[pin.name] for pin in record.wheels if name in pin.via])
    return JsonV1Dot6(bom).output_as_string(indent=2) + "\n"
