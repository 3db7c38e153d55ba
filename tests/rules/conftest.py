from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from envbuild.findings import on_driver
from envbuild.rules.judge import judge
from envbuild.rules.subject import Subject
from envbuild.wheels.facts import Facts
from envbuild.wheels.summaries import Summaries


@pytest.fixture(scope="session")
def real(catalog):
    """Facts recorded from the real wheel `name==version`, with torch symbols where tools/ has them."""
    recorded = msgspec.json.decode(
        Path(__file__).with_name("recorded_symbols.json").read_bytes(), type=list[Facts]
    )
    summaries = Summaries(catalog.folders)

    def find(pin, platform="x86_64", symbols=False):
        name, version = pin.split("==")
        if symbols:
            return next(facts for facts in recorded if (facts.name, facts.version) == (name, version))
        facts = summaries.find(name, version, platform)
        assert facts, f"no summary of {pin} ships"
        return facts

    return find


@pytest.fixture(scope="session")
def found(catalog, real):
    """The findings of one severity on a set of wheels, with the advisories switched off."""
    bare = replace(catalog, advisories=())

    def run(*wheels, gpu, driver=None, engine=None, severity="error", **known):
        facts = [real(wheel) if isinstance(wheel, str) else wheel for wheel in wheels]
        engine = bare.engines.get(engine or facts[0].name)
        subject = Subject({wheel.name: wheel for wheel in facts}, engine=engine, **known)
        findings = on_driver(judge(subject, [bare.gpus.parse(gpu)], bare), driver)
        return [finding for finding in findings if finding.severity == severity]

    return run
