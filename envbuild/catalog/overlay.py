"""Which files of a matrices folder are data, and which only look as if they were."""

from __future__ import annotations

from pathlib import Path

from envbuild.errors import InputError, did_you_mean

_FILES = (
    "gpus",
    "cards",
    "cuda",
    "compat",
    "containers",
    "doctor",
    "advisories",
    "system",
    "signatures",
    "sources",
    "driver-api",
    "grid",
    "kinds",
    "misrecorded",
    "options",
    "parsers",
    "trials",
)
_FOLDERS = ("engines", "models")
_OTHER_SYNTAXES = (".json", ".yaml", ".yml", ".tml")
_SET_ASIDE = ("~", ".bak", ".orig", ".old", ".disabled", ".example", ".sample")


def data_files(folder: Path, pattern: str) -> list[Path]:
    """Without hidden files, such as the `._gpus.toml` that macOS leaves in an archive."""
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def check_overlay(folder: Path) -> None:
    """Refuse a file that was meant as data and would be passed over."""
    if not folder.is_dir():
        raise InputError("bad-file", f"--matrices {folder} is not a folder.")
    known = [f"{name}.toml" for name in _FILES]
    for path in data_files(folder, "*"):
        if path.name not in known and _looks_like_data(path, path.stem.lower() in _FILES):
            raise _not_read(path, did_you_mean(path.name, known))
    for name in _FOLDERS:
        for path in data_files(folder, f"{name}/*"):
            if path.suffix != ".toml" and _looks_like_data(path, name == "engines"):
                raise _not_read(path, " Its name must end in .toml.")
    for path in data_files(folder, "*"):
        if (
            path.name not in _FOLDERS
            and path.name.lower() in ("engine", *_FOLDERS)
            and data_files(path, "*.toml")
        ):
            raise InputError(
                "bad-file", f"envbuild reads nothing in {path}.{did_you_mean(path.name, _FOLDERS)}"
            )
    has_data = any((folder / name).exists() for name in (*known, *_FOLDERS))
    if not has_data and (folder / "matrices").is_dir():
        raise InputError("bad-file", f"{folder} holds no data file. Pass --matrices {folder / 'matrices'}.")


def _looks_like_data(path: Path, is_in_place_of_data: bool) -> bool:
    name = path.name.lower()
    if name.endswith(_SET_ASIDE):
        return False
    return ".toml" in name or (is_in_place_of_data and name.endswith(_OTHER_SYNTAXES))


def _not_read(path: Path, hint: str) -> InputError:
    return InputError("bad-file", f"{path} is not a data file that envbuild reads.{hint}")
