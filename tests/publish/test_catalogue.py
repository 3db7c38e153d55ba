"""The catalogue file."""

import pytest

from envbuild.publish.catalogue import Image, Proof, add_image, read_catalogue


def image(version):
    digest = "sha256:" + version[-1] * 64
    return Image(
        stack=f"vllm-{version}-cu130-py312-x86_64",
        stack_id=version[-1] * 64,
        engine="vllm",
        version=version,
        platform="x86_64",
        reference=f"registry.example.com/serving@{digest}",
        image_id=digest,
        tags=(version,),
        gpus={"sm_120": Proof("loaded", 595)},
    )


@pytest.mark.parametrize("name", ["catalogue.json", "CATALOGUE.JSON", "images", "images.lock"])
def test_a_catalogue_opens_again_whatever_its_name(catalog, tmp_path, name):
    images = (image("0.34.1"), image("0.35.0"))
    for each in images:
        add_image(tmp_path / name, each, catalog)
    assert read_catalogue(tmp_path / name).images == images
