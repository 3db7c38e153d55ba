"""The listed models as folders on this machine, one model of each kind."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from envbuild.errors import EnvbuildError, InputError, did_you_mean
from envbuild.files import write_atomic
from envbuild.matrix.model_list import Change, Listed, ModelList
from envbuild.models.description import ModelDescription
from envbuild.models.kind import kind_of
from envbuild.models.load import load_model
from envbuild.models.ref import ModelRef
from envbuild.models.source import open_source
from envbuild.models.use import Use

_CONFIGS = re.compile(r"(hf_quant_)?config\.json")
_WITH_TOKENIZER = re.compile(r"(?!.*\.index\.json$).*\.(json|jinja|txt|model)")


class Example(Struct, frozen=True):
    """The model that is started for its kind. Its folder has none of its code."""

    listed: Listed
    model: ModelDescription
    kind: str


class Unread(Struct, frozen=True):
    model: str
    reason: str


def read_examples(
    listing: ModelList, only: Sequence[str], configs: Path | None, scratch: Path
) -> tuple[list[Example], list[Unread]]:
    """In the list's order. `configs` has folders named OWNER--MODEL, and the hub has the rest."""
    ids = [each.id for each in listing.models]
    if unknown := [name for name in only if name not in ids]:
        raise InputError(
            "bad-model", f"kinds.toml does not list {unknown[0]}.{did_you_mean(unknown[0], ids)}"
        )
    if configs and not configs.is_dir():
        raise InputError("bad-file", f"--configs {configs} is not a folder.")
    examples: dict[str, Example] = {}
    unread = []
    for listed in (each for each in listing.models if not only or each.id in only):
        try:
            model = _copied(listed, listing, configs, scratch / listed.id)
        except EnvbuildError as error:
            unread.append(Unread(listed.id, error.message))
            continue
        kind = kind_of(model)
        examples.setdefault(kind, Example(listed, model, kind))
    return list(examples.values()), unread


def _copied(listed: Listed, listing: ModelList, configs: Path | None, folder: Path) -> ModelDescription:
    """The config alone, so that a folder and the hub give the same trial."""
    name = listed.made_from or listed.id
    local = configs / name.replace("/", "--") if configs else None
    ref = ModelRef.parse(local) if local and local.is_dir() else ModelRef(name)
    original, source = load_model(ref), open_source(ref)
    for file in filter((_WITH_TOKENIZER if listed.own_tokenizer else _CONFIGS).fullmatch, source.sizes):
        write_atomic(folder / file, source.read(file) or b"")
    config = dict(original.config)
    for change in listed.changes:
        config = _changed(config, listing.changes[change])
    write_atomic(folder / "config.json", json.dumps(config))
    return described(folder, original)


def described(folder: Path, original: ModelDescription) -> ModelDescription:
    """With the task of the `original`, which its other files may have settled."""
    use = Use(None if original.task == "generate" else original.task)
    return load_model(ModelRef.parse(folder), use=use)


def _changed(config: dict[str, Any], change: Change) -> dict[str, Any]:
    if change.around is None:
        return {**config, **change.keys}
    return {**dict(_dtypes(config)), **change.keys, change.around: config}


def _dtypes(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((key, config[key]) for key in ("dtype", "torch_dtype") if key in config)
