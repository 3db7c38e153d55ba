"""Each shipped release's own parser takes every flag that the data can put on its line."""

import os
import shutil
import tempfile

import pytest

from envbuild import api
from envbuild.models.knowledge import ModelKnowledge
from envbuild.paths import shipped_root
from envbuild.probe.arguments import parse_only
from envbuild.probe.session import Failed
from envbuild.rules.models.budget import serving_on
from envbuild.stack.store import read_stack

MODEL = "/models/placeholder"
VALUES = {
    "host": ["127.0.0.1"],
    "port": ["9000"],
    "served_name": ["org/name"],
    "revision": ["main"],
    "split": ["2"],
    "context": ["4096"],
    "memory_share": ["0.5"],
    "batch": ["8"],
}
STACKS = [read_stack(path) for path in sorted(shipped_root().glob("lockfiles/*-x86_64.toml"))]
RELEASES = {f"{stack.record.engine}-{stack.record.version}": stack for stack in STACKS}


def every_flag(record, catalog):
    rows = catalog.options(record.engine, record.version).rows
    words = [
        word
        for row in rows
        for flag in (row.flag, *row.aliases)
        for word in (flag, *VALUES.get(row.role, ()))
    ]
    data = ModelKnowledge(catalog).data(record.package)
    words += [*data.serving.float32_args, *(data.serving.tight.serve_args if data.serving.tight else ())]
    if auto := serving_on(data.serving, record.version, catalog.gpus.parse("H100")).auto_context:
        words += [catalog.options(record.engine).flag("context"), auto]
    for need in (need for need in data.need if need.holds(record.version)):
        words += [*need.serve_args, *(need.without_nvcc.serve_args if need.without_nvcc else ())]
    return words + [word for support in record.archs.values() for word in support.serve_args]


@pytest.fixture
def folder():
    """Removed at once, since each environment takes about 10 GB."""
    path = tempfile.mkdtemp(prefix="envbuild-parser-")
    yield path
    shutil.rmtree(path)


@pytest.mark.large
@pytest.mark.parametrize("release", RELEASES)
def test_the_parser_takes_every_option_of_its_table(release, catalog, folder):
    installed = api.install(RELEASES[release], to=f"{folder}/venv").installed
    runtime = installed.record.runtime
    env = {**installed.environment(os.environ), **runtime.probe.env, "HF_HUB_OFFLINE": "1"}
    command = [*runtime.command, *(word.replace("{model}", MODEL) for word in runtime.model_args)]
    assert parse_only([*command, *every_flag(installed.record, catalog)], MODEL, 600, env)
    with pytest.raises(Failed):
        parse_only([*command, "--no-such-option"], MODEL, 600, env)
