"""The Python API. These names, their arguments and their results' fields are kept across releases.

A name is imported on first use, so a program that only makes stacks never loads the Docker client.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from envbuild.api.audits import audit as audit
    from envbuild.api.audits import audit_fleet as audit_fleet
    from envbuild.api.caches import cache as cache
    from envbuild.api.cells import Cells as Cells
    from envbuild.api.cells import ci_jobs as ci_jobs
    from envbuild.api.cells import matrix as matrix
    from envbuild.api.diagnoses import doctor as doctor
    from envbuild.api.diagnoses import inspect as inspect
    from envbuild.api.differences import diff as diff
    from envbuild.api.environments import install as install
    from envbuild.api.environments import install_fleet as install_fleet
    from envbuild.api.exports import export as export
    from envbuild.api.exports import export_fleet as export_fleet
    from envbuild.api.fleets import make_fleet as make_fleet
    from envbuild.api.images import build as build
    from envbuild.api.images import build_fleet as build_fleet
    from envbuild.api.images import publish as publish
    from envbuild.api.images import publish_fleet as publish_fleet
    from envbuild.api.make_images import MadeImage as MadeImage
    from envbuild.api.make_images import make_fleet_images as make_fleet_images
    from envbuild.api.make_images import make_image as make_image
    from envbuild.api.repositories import init as init
    from envbuild.api.repositories import outdated as outdated
    from envbuild.api.runs import FleetRun as FleetRun
    from envbuild.api.runs import StackRun as StackRun
    from envbuild.api.servers import serve as serve
    from envbuild.api.stacks import make as make
    from envbuild.api.upkeep import refresh as refresh
    from envbuild.api.upkeep import rehearse as rehearse
    from envbuild.api.upkeep import rehearse_trials as rehearse_trials
    from envbuild.api.verification import Jobs as Jobs
    from envbuild.api.verification import Verified as Verified
    from envbuild.api.verification import VerifiedServer as VerifiedServer
    from envbuild.api.verification import job as job
    from envbuild.api.verification import read_job as read_job
    from envbuild.api.verification import verify as verify
    from envbuild.api.verification import verify_fleet as verify_fleet
    from envbuild.api.verification import verify_image as verify_image
    from envbuild.api.verification import verify_url as verify_url
    from envbuild.api.verification import verify_venv as verify_venv
    from envbuild.api.wheels import Downloaded as Downloaded
    from envbuild.api.wheels import download as download
    from envbuild.api.wheels import download_fleet as download_fleet
    from envbuild.audit.run import Audit as Audit
    from envbuild.diff.outdated import Outdated as Outdated
    from envbuild.diff.run import Difference as Difference
    from envbuild.doctor.diagnose import Diagnosis as Diagnosis
    from envbuild.errors import EnvbuildError as EnvbuildError
    from envbuild.errors import InputError as InputError
    from envbuild.errors import Refusal as Refusal
    from envbuild.errors import SurroundingsError as SurroundingsError
    from envbuild.findings import Finding as Finding
    from envbuild.fleet.file import find_fleet_file as find_fleet_file
    from envbuild.fleet.init import Initialized as Initialized
    from envbuild.image.cache import CacheContents as CacheContents
    from envbuild.image.export import Exported as Exported
    from envbuild.image.run import BuildOutcome as BuildOutcome
    from envbuild.image.venv.run import Installation as Installation
    from envbuild.inspect.run import Inspection as Inspection
    from envbuild.make.models.everywhere import ModelCell as ModelCell
    from envbuild.make.outcome import ModelPlan as ModelPlan
    from envbuild.make.outcome import NoSoundStack as NoSoundStack
    from envbuild.make.outcome import Outcome as Outcome
    from envbuild.matrix.run import Refreshed as Refreshed
    from envbuild.progress import Progress as Progress
    from envbuild.publish.run import Published as Published
    from envbuild.rehearse.run import Rehearsed as Rehearsed
    from envbuild.rehearse.trials import RehearsedTrials as RehearsedTrials
    from envbuild.serve.run import Serving as Serving

_NAMES = {
    "api.audits": "audit audit_fleet",
    "api.caches": "cache",
    "api.cells": "Cells ci_jobs matrix",
    "api.diagnoses": "doctor inspect",
    "api.differences": "diff",
    "api.environments": "install install_fleet",
    "api.exports": "export export_fleet",
    "api.fleets": "make_fleet",
    "api.images": "build build_fleet publish publish_fleet",
    "api.make_images": "MadeImage make_fleet_images make_image",
    "api.repositories": "init outdated",
    "api.runs": "FleetRun StackRun",
    "api.servers": "serve",
    "api.stacks": "make",
    "api.upkeep": "refresh rehearse rehearse_trials",
    "api.verification": "Jobs Verified VerifiedServer job read_job "
    "verify verify_fleet verify_image verify_url verify_venv",
    "api.wheels": "Downloaded download download_fleet",
    "audit.run": "Audit",
    "diff.outdated": "Outdated",
    "diff.run": "Difference",
    "doctor.diagnose": "Diagnosis",
    "errors": "EnvbuildError InputError Refusal SurroundingsError",
    "findings": "Finding",
    "fleet.file": "find_fleet_file",
    "fleet.init": "Initialized",
    "image.cache": "CacheContents",
    "image.export": "Exported",
    "image.run": "BuildOutcome",
    "image.venv.run": "Installation",
    "inspect.run": "Inspection",
    "make.models.everywhere": "ModelCell",
    "make.outcome": "ModelPlan NoSoundStack Outcome",
    "matrix.run": "Refreshed",
    "progress": "Progress",
    "publish.run": "Published",
    "rehearse.run": "Rehearsed",
    "rehearse.trials": "RehearsedTrials",
    "serve.run": "Serving",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"envbuild.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
