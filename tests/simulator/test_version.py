"""Evidence is of one simulator, so `SIMULATOR` has to rise when that does something else."""

import hashlib
import re

import pytest

from envbuild.matrix import evidence
from envbuild.matrix.evidence import SIMULATOR
from envbuild.paths import shipped_root
from envbuild.simulator.build import SOURCES
from envbuild.stack.record import Support
from tests.support.serving import fake_record

FINGERPRINTS = {1: "5293793179ad81f2", 2: "a258b3f00ec86499", 3: "537b6835e59cf949", 4: "a6a308bb2979d361"}

FILES = [
    *sorted(SOURCES.glob("**/*.[ch]")),
    *(SOURCES / name for name in ("build.py", "generate.py", "operators.py")),
    shipped_root() / "matrices/cards.toml",
]
REMARKS = {".c": r"/\*.*?\*/", ".h": r"/\*.*?\*/", ".py": r'^ *""".*?"""|# [^\n]*', ".toml": r"# [^\n]*"}


def fingerprint(old="", new=""):
    texts = (
        re.sub(REMARKS[file.suffix], "", file.read_text().replace(old, new), flags=re.DOTALL | re.MULTILINE)
        for file in FILES
    )
    return hashlib.sha256("".join("".join(texts).split()).encode()).hexdigest()[:16]


def test_the_sources_do_what_the_version_stands_for():
    advice = "The simulator has changed. Raise SIMULATOR, and add its fingerprint here."
    assert FINGERPRINTS.get(SIMULATOR) == fingerprint(), advice
    assert max(FINGERPRINTS) == SIMULATOR


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [("/* ", "/* A remark. ", False), ("return OK;", "return 1;", True), ("l2_kib = ", "l2_kib = 1", True)],
)
def test_the_fingerprint_follows_code_and_data_but_not_remarks(old, new, matters):
    assert (fingerprint(old, new) != fingerprint()) == matters


def test_a_new_version_outdates_rehearsals_but_not_checks_of_files(catalog, monkeypatch):
    record = fake_record({"sm_90": Support()})
    rehearsed, built = (evidence.setup_digest(record, gpu, catalog) for gpu in ("sm_90", None))
    monkeypatch.setattr(evidence, "SIMULATOR", SIMULATOR + 1)
    assert evidence.setup_digest(record, "sm_90", catalog) != rehearsed
    assert evidence.setup_digest(record, None, catalog) == built
