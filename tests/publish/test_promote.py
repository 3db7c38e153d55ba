"""`publish --image` against a real registry. The reports are written by the tests, which have no GPU."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from envbuild.image.image_list import Image, Proof, add_image, read_image_list
from envbuild.publish.run import REPORT_TYPE
from envbuild.publish.sbom import SBOM_TYPE
from envbuild.stack.context import STACK_ID_LABEL
from envbuild.stack.store import find_stack
from tests.support.cli import envbuild
from tests.support.demo_matrix import MIDDLE, NEW, write_matrix, write_report
from tests.support.registry import LocalRegistry, push_small_image

BOTH = {"sm_80": "served", "sm_120": "served"}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with LocalRegistry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_matrix(tmp_path_factory.mktemp("demo")).parent


@dataclass
class Candidate:
    registry: LocalRegistry
    root: Path
    out: Path
    stack: str = NEW
    layer: bytes = b"first"

    def __post_init__(self):
        self.found = find_stack(self.stack, self.root)
        self.name = self.out.name.lower().replace("_", "")
        self.source = f"{self.registry.host}/{self.name}-candidates"
        self.manifest = push_small_image(
            self.source, "c", {STACK_ID_LABEL: self.found.record.stack_id}, self.layer
        )
        self.tag = f"{self.stack}-{self.found.record.stack_id[:12]}"

    def verify(self, levels, **fields):
        return write_report(self.out, self.found.record, levels, self.manifest.body.config.digest, **fields)

    def publish(self, *arguments):
        image, to = f"{self.source}@{self.manifest.digest}", f"{self.registry.host}/{self.name}"
        no_engine = {"DOCKER_HOST": f"unix://{self.out}/none.sock", "DOCKER_CONFIG": self.out}
        command = [
            "publish",
            self.found.record_file,
            "--image",
            image,
            "--to",
            to,
            "--out",
            self.out,
            "--json",
        ]
        return envbuild(*command, *arguments, env=no_engine)

    @property
    def cells(self):
        return {(c.gpu, c.cuda): c.reference for c in read_image_list(self.out / "catalogue.json").cells}


@pytest.fixture
def candidate(registry, root, tmp_path):
    return Candidate(registry, root, tmp_path)


def test_promotion_keeps_the_digest_and_attaches_the_evidence(candidate, registry, tmp_path):
    reports = [candidate.verify({arch: "served"}).rename(tmp_path / f"{arch}.json") for arch in BOTH]
    flags = [word for path in reports for word in ("--report", path)]
    digest = candidate.manifest.digest
    first = candidate.publish(*flags, "--tag", "stable").json
    catalogue = (tmp_path / "catalogue.json").read_bytes()
    assert first["reference"] == f"{registry.host}/{candidate.name}@{digest}"
    assert (first["stack"], first["tags"], first["level"]) == (NEW, [candidate.tag, "stable"], "served")
    assert first["reference"] in first["run"]["sm_120"]
    assert registry.get(f"{candidate.name}/manifests/stable").headers["Docker-Content-Digest"] == digest

    assert candidate.publish(*flags, "--tag", "stable").json == first
    assert (tmp_path / "catalogue.json").read_bytes() == catalogue
    (kind, bill), *attached = registry.attachments(candidate.name, digest)
    assert attached == [(REPORT_TYPE, path.read_text()) for path in reports]
    assert kind == SBOM_TYPE
    assert json.loads(bill)["metadata"]["component"]["hashes"][0]["content"] == digest[7:]
    assert candidate.cells["sm_120", "13.2"] == candidate.cells["sm_80", "13.0"] == first["reference"]
    assert ("sm_120", "13.0") not in candidate.cells


def test_only_the_verified_image_at_the_required_level(candidate, registry, root, tmp_path):
    def refusal(*arguments):
        run = candidate.publish(*arguments)
        assert (run.code, run.json["stack"], run.json["reference"]) == (1, NEW, None)
        assert registry.tags(candidate.name) == []
        assert not (tmp_path / "catalogue.json").exists()
        return "{code}: {message}".format(**run.json["error"])

    assert "sm_80 is unverified, sm_120 is unverified" in refusal()
    Candidate(registry, root, tmp_path, layer=b"earlier build").verify(BOTH)
    assert refusal().startswith("image-changed")
    other_stack = Candidate(registry, root, tmp_path, MIDDLE).verify(BOTH)
    assert f"is of {MIDDLE}" in refusal("--report", other_stack)
    candidate.verify({"sm_80": "served", "sm_120": "loaded"}, day=2)
    assert "sm_120 is only loaded" in refusal()
    candidate.verify({"sm_80": "loaded"}, day=3, failed=True)
    assert "sm_80 is only loaded" in refusal("--gpu", "A100")
    assert candidate.publish("--require", "loaded").json["level"] == "loaded"


def test_a_tag_moves_only_with_force(candidate, registry, root, tmp_path):
    rebuilt = Candidate(registry, root, tmp_path, layer=b"rebuilt")
    for each in (candidate, rebuilt):
        each.verify(BOTH)
    before = candidate.publish().json["reference"]
    run = rebuilt.publish()
    assert (run.code, run.json["error"]["code"]) == (1, "tag-exists")
    assert registry.get(f"{candidate.name}/manifests/{candidate.tag}").content == candidate.manifest.content
    assert set(candidate.cells.values()) == {before}
    after = rebuilt.publish("--force").json["reference"]
    assert registry.get(f"{candidate.name}/manifests/{candidate.tag}").content == rebuilt.manifest.content
    assert set(candidate.cells.values()) == {after}


def test_a_damaged_catalogue_stops_the_push_and_is_kept(candidate, registry, tmp_path):
    candidate.verify(BOTH)
    (tmp_path / "catalogue.json").write_text("<<<<<<< ours")
    assert candidate.publish().code == 2
    assert (tmp_path / "catalogue.json").read_text() == "<<<<<<< ours"
    assert registry.tags(candidate.name) == []


def entry(version, gpus, reference=None):
    return Image(
        stack=f"demo-{version}",
        stack_id="0",
        engine="demo",
        version=version,
        platform="x86_64",
        reference=reference or version,
        image_id="1",
        tags=(),
        gpus=gpus,
    )


def test_a_cell_goes_to_the_best_proven_then_the_newest_image(catalog, tmp_path):
    path = tmp_path / "catalogue.json"
    for image in (
        entry("0.10", {"sm_80": Proof("served", 580)}),
        entry("0.9", {"sm_80": Proof("served", 525)}),
        entry("0.11", {"sm_80": Proof("loaded", 580), "sm_90": Proof("loaded", 580)}),
        entry("0.9", {"sm_70": Proof("served", 525, 580)}),
    ):
        add_image(path, image, catalog)
    cells = {(cell.gpu, cell.cuda): cell.reference for cell in read_image_list(path).cells}
    asked = [("sm_80", "12.8"), ("sm_80", "13.0"), ("sm_90", "13.0"), ("sm_70", "13.0"), ("sm_70", "13.2")]
    assert [cells.get(key) for key in asked] == ["0.9", "0.10", "0.11", "0.9", None]


def test_concurrent_updates_lose_nothing(catalog, tmp_path):
    path, versions = tmp_path / "catalogue.json", {f"1.{number}" for number in range(16)}
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda v: add_image(path, entry(v, {"cpu": Proof("served")}), catalog), versions))
    assert {image.version for image in read_image_list(path).images} == versions


def test_a_report_may_have_any_name_and_a_catalogue_any_that_ends_in_json(candidate, registry, tmp_path):
    report = candidate.verify(BOTH).rename(tmp_path / "from the runner")
    refused = candidate.publish("--report", report, "--catalogue", tmp_path / "images.lock")
    assert (refused.code, refused.json["error"]["code"]) == (2, "usage")
    assert registry.tags(candidate.name) == []
    published = candidate.publish("--report", report, "--catalogue", tmp_path / "images.json").json
    (image,) = read_image_list(tmp_path / "images.json").images
    assert image.reference == published["reference"]
