"""For tests of what is done with a published image."""

import shutil
import socket

import pytest

from envbuild.catalog.catalog import load_catalog
from envbuild.image.image_list import Image, Proof, add_image
from tests.support.demo_matrix import IMAGE_ID

REFERENCE = "registry.example/ml/serving@sha256:" + "a" * 64


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def list_as_published(out, record, **levels):
    image = Image(
        stack=record.name,
        stack_id=record.stack_id,
        engine=record.engine,
        version=record.version,
        platform=record.platform,
        reference=REFERENCE,
        image_id=IMAGE_ID,
        tags=(),
        gpus={gpu: Proof(level) for gpu, level in levels.items()},
    )
    add_image(out / "catalogue.json", image, load_catalog())
