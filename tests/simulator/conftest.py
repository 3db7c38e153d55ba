import functools
import os

import pytest

from envbuild.simulator.build import build
from envbuild.simulator.choice import machine_for
from envbuild.simulator.trace import read_trace
from envbuild.stack.record import Support
from tests.simulator import cases
from tests.support.serving import fake_record, install_wheels

# The stand-ins return the same numbers as several of NVIDIA's enumerations.
STRICT = ["gcc", "-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter", "-Wno-enum-conversion"]


@pytest.fixture(scope="session")
def toolkit(tmp_path_factory):
    """A site-packages folder with the real nvcc and runtime."""
    return install_wheels(tmp_path_factory.mktemp("toolkit"), *cases.TOOLKIT)


@pytest.fixture(scope="session")
def programs(toolkit, tmp_path_factory):
    return cases.build(toolkit, tmp_path_factory.mktemp("programs"))


@pytest.fixture(scope="session")
def machine(catalog):
    def describe(name, driver):
        gpu = catalog.gpus.parse(name)
        return machine_for(fake_record({str(gpu.arch): Support()}), gpu, driver, catalog)

    return describe


class OnSimulator:
    def __init__(self, simulator, programs):
        self.simulator, self.programs = simulator, programs
        self.env = simulator.env(os.environ)
        simulator.trace.unlink(missing_ok=True)

    def run(self, case):
        return cases.run(self.programs, case, self.env)

    @property
    def trace(self):
        return read_trace(self.simulator.trace, self.programs)


@pytest.fixture(scope="session")
def on(machine, toolkit, programs, tmp_path_factory):
    """`on("H100", 580)` runs programs there, with an empty trace. Warnings fail the stand-ins' build."""

    @functools.cache
    def simulator(name, driver):
        return build(machine(name, driver), toolkit, tmp_path_factory.mktemp("simulator"), STRICT)

    return lambda name, driver: OnSimulator(simulator(name, driver), programs)
