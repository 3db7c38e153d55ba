"""Overlays of format 1 spelt an engine's options in models/<package>.toml and in doctor.toml."""

from __future__ import annotations

from pathlib import Path

from envbuild.catalog.engine import Engine
from envbuild.formats import Model, load


class ServingFlags(Model, frozen=True, kw_only=True, forbid_unknown_fields=False):
    split_flag: str | None = None
    context_flag: str | None = None
    revision_flag: str | None = None
    trust_flag: str | None = None
    trust_flag_versions: str = ""
    deprecated_flag: str | None = None


class ReportedFlags(Model, frozen=True, kw_only=True, forbid_unknown_fields=False):
    parallel: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    memory_share: tuple[str, ...] = ()
    batch: tuple[str, ...] = ()


class _ModelsFile(Model, frozen=True, forbid_unknown_fields=False):
    serving: ServingFlags = ServingFlags()


class _DoctorFile(Model, frozen=True, forbid_unknown_fields=False):
    engines: dict[str, ReportedFlags] = {}


def options_of_format_1(folder: Path, engine: Engine) -> list[dict[str, object]]:
    """What those two files of an overlay say, as rows of options.toml."""
    models, doctor = folder / "models" / f"{engine.package}.toml", folder / "doctor.toml"
    serving = load(models, _ModelsFile).serving if models.is_file() else ServingFlags()
    reported = (load(doctor, _DoctorFile).engines if doctor.is_file() else {}).get(
        engine.name, ReportedFlags()
    )
    spelt = [
        ("split", serving.split_flag),
        ("context", serving.context_flag),
        ("revision", serving.revision_flag),
        ("trust", serving.trust_flag),
        ("deprecated_quantization", serving.deprecated_flag),
        *(("split", flag) for flag in reported.parallel),
        *(("context", flag) for flag in reported.context),
        *(("memory_share", flag) for flag in reported.memory_share),
        *(("batch", flag) for flag in reported.batch),
    ]
    versions = {"trust": serving.trust_flag_versions}
    return [{"role": role, "flag": flag, "versions": versions.get(role, "")} for role, flag in spelt if flag]
