"""What `rehearse` leaves in a real Docker Engine. Empty images stand for those that it builds."""

import os
from contextlib import suppress
from types import SimpleNamespace

import pytest
from docker.errors import NotFound

from envbuild.image import daemon
from envbuild.image.options import BuildOptions, image_tag
from envbuild.image.volumes import LABEL
from envbuild.progress import SILENT
from envbuild.rehearse import images
from envbuild.stack.record import Stack
from tests.support.drafts import draft

pytestmark = pytest.mark.container


@pytest.mark.parametrize(
    ("earlier", "keep"), [(None, False), (None, True), ("same", False), ("other", False)]
)
def test_only_what_the_run_made_is_removed(tmp_path, monkeypatch, earlier, keep):
    stack = Stack(draft(name="borrowed", stack_id=os.urandom(32).hex()), tmp_path)
    tag, client = image_tag(stack.record), daemon.client()

    def new_image():
        daemon.api().import_image_from_data(bytes(1024), *tag.rsplit(":", 1))
        return daemon.local_image(tag).docker_id

    def new_volume(image):
        return client.volumes.create(labels={LABEL: image}).name

    before = new_image() if earlier else None
    old_volume = new_volume(before) if before else None
    monkeypatch.setattr(
        images,
        "build_as_asked",
        lambda *_: SimpleNamespace(docker_id=before if earlier == "same" else new_image()),
    )
    with images.borrowed_image(stack, BuildOptions(), tmp_path, keep, SILENT) as built:
        volume = new_volume(built.docker_id)
    try:
        after = daemon.local_image(tag)
        assert (after and after.docker_id) == (built.docker_id if keep else before)
        assert bool(daemon.local_image(built.docker_id)) == (keep or earlier == "same")
        left = {each.name for each in client.volumes.list()} & {volume, old_volume}
        assert left == {volume if keep else old_volume} - {None}
    finally:
        daemon.untag(tag)
        for name in filter(None, (volume, old_volume)):
            with suppress(NotFound):
                daemon.api().remove_volume(name)
