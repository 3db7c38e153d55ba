"""`publish`: the gate, then the image, its signature and attachments, its tags, and last the catalogue.

Every step can be repeated. Docker pushes only under a tag, so an image that is to be signed and that only
Docker can push goes by way of <repository>-candidates.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from envbuild.catalog.catalog import Catalog
from envbuild.errors import InputError, Refusal, SurroundingsError
from envbuild.formats import to_json
from envbuild.hardware.arch import Arch
from envbuild.hardware.detect import detect
from envbuild.image.direct.sending import push_assembled
from envbuild.image.image_list import IMAGE_LIST_FILE, Image, Proof, add_image, read_image_list
from envbuild.image.source import LocalSource, Source, find_source
from envbuild.oci.manifest import Descriptor, Manifest
from envbuild.oci.reference import Repository, check_tag
from envbuild.oci.referrers import Attachment, attach
from envbuild.oci.registry import Registry
from envbuild.progress import SILENT, Progress
from envbuild.publish.evidence import proof_of
from envbuild.publish.sbom import SBOM_TYPE, DescribedImage, sbom
from envbuild.publish.signing import Signer, Signing
from envbuild.stack.record import Record, Support
from envbuild.stack.report import Level, Report, read_report, read_reports, report_path
from envbuild.stack.targets import choose_archs

REPORT_TYPE = "application/vnd.envbuild.report.v1+json"


class PublishOptions(Struct, frozen=True):
    """With no `image`, the stack's local one. With no `reports`, those under the output folder."""

    gpus: tuple[str, ...] = ()
    image: str | None = None
    reports: tuple[Path, ...] = ()
    require: Level = "served"
    tags: tuple[str, ...] = ()
    force: bool = False
    image_list: Path | None = None
    plain_http: bool = False
    signing: Signing | None = None


class Published(Struct, frozen=True):
    image: Image
    attachments: tuple[Descriptor, ...]
    image_list: Path
    signed: bool = False
    run: dict[str, list[Arch]] = {}
    """Each distinct `docker run` line, with its architectures."""


def _reports(record: Record, options: PublishOptions, out: Path, progress: Progress) -> list[Report]:
    named = {path: read_report(path) for path in options.reports}
    for path, report in named.items():
        if report.venv:
            raise Refusal(
                "not-verified", f"{path} is about the environment {report.venv}, not about an image."
            )
        if report.image:
            raise Refusal("not-verified", f"{path} is about {report.image.reference}, checked with no stack.")
    if named and all(report.stack_id != record.stack_id for report in named.values()):
        path, report = next(iter(named.items()))
        raise Refusal(
            "not-verified",
            f"{path} is of {report.stack} ({report.stack_id[:12]}), "
            f"not of {record.name} ({record.stack_id[:12]}).",
        )
    return list(named.values()) or read_reports(out, progress)


def _already_tagged(registry: Registry, tag: str, image_id: str, force: bool) -> Manifest | None:
    """What the tag names, if that is this image. Other content there is a refusal, unless forced."""
    manifest = registry.find(tag)
    if manifest is None:
        return None
    config = registry.config_of(manifest)
    if config and config.digest == image_id:
        return manifest
    if not force:
        raise _taken(registry, tag, manifest)
    return None


def _taken(registry: Registry, tag: str, manifest: Manifest) -> Refusal:
    return Refusal(
        "tag-exists",
        f"{registry.repository}:{tag} already names other content, {manifest.digest}. --force moves the tag.",
    )


def _set_tag(registry: Registry, tag: str, manifest: Manifest, force: bool) -> None:
    """Looks again, as a long push leaves time for another run to take the tag."""
    found = registry.find(tag)
    if found and found.digest == manifest.digest:
        return
    if found and not force:
        raise _taken(registry, tag, found)
    registry.put(manifest, tag)
    if (held := registry.get(tag).digest) != manifest.digest:
        raise SurroundingsError(
            "digest-mismatch", f"{registry.repository}:{tag} reads back as {held}, not {manifest.digest}."
        )


def _send(
    source: Source,
    registry: Registry,
    tag: str,
    options: PublishOptions,
    progress: Progress,
) -> Manifest:
    """Docker pushes only under a tag. An image that is yet to be signed gets that among the candidates."""
    if not (options.signing and isinstance(source, LocalSource)):
        return source.send(registry, tag)
    if manifest := push_assembled(source.image_id, registry, None, progress):
        return manifest
    repository = Repository(registry.repository.host, f"{registry.repository.name}-candidates")
    candidates = Registry(repository, push=True, plain_http=options.plain_http, progress=progress)
    manifest = source.send(candidates, tag)
    registry.copy_from(candidates, manifest)
    return manifest


def _attachments(record: Record, reference: str, reports: Sequence[Report]) -> list[Attachment]:
    listing = max(reports, key=lambda report: len(report.inventory))
    bill = sbom(record, DescribedImage.of_report(listing, reference))
    files = [Attachment(SBOM_TYPE, f"{record.name}.cdx.json", bill.encode())]
    files += [Attachment(REPORT_TYPE, report_path(Path(), r).name, to_json(r).encode()) for r in reports]
    return list(dict.fromkeys(files))


def _listed_proof(record: Record, arch: Arch, report: Report) -> Proof:
    support = record.archs.get(str(arch), Support())
    return Proof(report.levels[str(arch)], support.min_driver, support.max_driver)


def publish(
    record: Record,
    to: Repository,
    options: PublishOptions,
    out: Path,
    catalog: Catalog,
    progress: Progress = SILENT,
) -> Published:
    """Every step can be repeated, so a run that was cut short is completed by running it again."""
    own_tag = f"{record.name[:115]}-{record.stack_id[:12]}"
    tags = tuple(dict.fromkeys(map(check_tag, (own_tag, *options.tags))))
    image_list = options.image_list or out / IMAGE_LIST_FILE
    if image_list.suffix != ".json":
        raise InputError("usage", f"The catalogue is JSON, so its name ends in .json, unlike {image_list}.")
    read_image_list(image_list)
    signer = Signer(options.signing, options.plain_http, progress) if options.signing else None
    local = [] if options.gpus else detect(catalog.gpus)
    archs = [Arch.named(name) for name in choose_archs(record, options.gpus, local, catalog.gpus)]
    reports = _reports(record, options, out, progress)
    source = find_source(record, options.image, options.plain_http, progress)
    proof = proof_of(record, source.image_id, archs, options.require, reports)

    registry = Registry(to, push=True, plain_http=options.plain_http, progress=progress)
    tagged = [_already_tagged(registry, tag, source.image_id, options.force) for tag in tags]
    manifest = next(filter(None, tagged), None) or _send(source, registry, own_tag, options, progress)
    if (held := registry.image(manifest.digest).image_id) != source.image_id:
        raise SurroundingsError("digest-mismatch", f"{to} holds the image {held}, not {source.image_id}.")
    reference = f"{to}@{manifest.digest}"
    files = _attachments(record, reference, list(proof.values()))
    if signer:
        signer.sign(reference, files)
    attachments = attach(registry, manifest, files)
    for tag in tags:
        _set_tag(registry, tag, manifest, options.force)

    image = Image(
        stack=record.name,
        stack_id=record.stack_id,
        engine=record.engine,
        version=record.version,
        platform=record.platform,
        reference=reference,
        image_id=source.image_id,
        tags=tags,
        stand_in_base=any(report.stand_in_base for report in proof.values()),
        gpus={str(arch): _listed_proof(record, arch, report) for arch, report in proof.items()},
    )
    add_image(image_list, image, catalog)
    return Published(image, tuple(attachments), image_list, signed=signer is not None)
