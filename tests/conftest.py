import pytest

from envbuild.data.catalog import load_catalog

pytest_plugins = ["tests.support.images"]


def pytest_addoption(parser):
    parser.addoption("--containers", action="store_true", help="run the tests that build real containers")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--containers"):
        return
    skip = pytest.mark.skip(reason="needs a Docker Engine and root: pass --containers to switch it on")
    for item in items:
        if item.get_closest_marker("container"):
            item.add_marker(skip)


@pytest.fixture(scope="session")
def catalog():
    return load_catalog()
