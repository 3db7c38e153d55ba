"""Writes the folder that the engine is started on."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from envbuild.errors import InputError, SurroundingsError
from envbuild.models.config import LANGUAGE_KEYS, Config
from envbuild.models.description import ModelDescription
from envbuild.models.fetch import LocalModel
from envbuild.models.load import describe_config, load_model
from envbuild.models.ref import MODELS, ModelRef
from envbuild.models.source import Source, open_source
from envbuild.models.standin import tensors
from envbuild.models.standin.companions import copy_pooling, write_adapter
from envbuild.models.standin.cut import TOWER_KEYS, Cut, cut_config, describe_cut
from envbuild.models.standin.families import Processor, processor_of
from envbuild.models.standin.tokenizer import chat_template, processor_settings, tokenizer_files
from envbuild.models.use import AS_IT_IS, DRAFT_INSIDE, Use

_SMALL_FILES = re.compile(r"(?!.*\.index\.json$).*\.(json|py|jinja|txt|tiktoken|model(\.v\d+)?)")
_LARGEST_SMALL_FILE = 128 << 20
_LARGEST_POINTER = 1024
_CONFIG_MODULE = "envbuild_stand_in"
_VOCABULARIES = ("tokenizer.json", "*.model", "tokenizer.model.*", "vocab.*", "*.tiktoken", "tekken.json")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_SHARD = re.compile(r"(?!consolidated|adapter_).*\.safetensors")


class Dummy(Struct, frozen=True):
    """`described` is the model as cut. `limits` say how it differs from the real one."""

    model: LocalModel
    described: ModelDescription
    whole: ModelDescription
    media: tuple[str, ...]
    """What the server is sent beside text."""
    limits: tuple[str, ...]
    supplied: tuple[str, ...]
    """The parts that the model lacks, such as its `tokenizer`."""
    brings_code: bool
    """Whether the folder has, or names, Python that is not ours."""

    @property
    def is_cut(self) -> bool:
        return self.described.shape != self.whole.shape


def has_weights(folder: Path) -> bool:
    """A clone without Git LFS has only pointers to them."""
    files = [path for path in folder.iterdir() if path.suffix in (".safetensors", ".bin") and path.is_file()]
    return any(path.stat().st_size > _LARGEST_POINTER for path in files)


def write_dummy(
    model: ModelRef,
    folder: Path,
    needs_weights: bool,
    uncut: bool = False,
    offline: bool = False,
    use: Use = AS_IT_IS,
) -> Dummy:
    """With its adapters and its draft. No weight is read or fetched, and none of their code is run."""
    whole = load_model(model, offline, use)
    dummy = _write_one(whole, folder, needs_weights, uncut or bool(whole.adapters or whole.draft), offline)
    beside, limits, companions = folder / ".beside", list(dummy.limits), {}
    for adapter in whole.adapters:
        target = beside / adapter.given.inside.lstrip("/")
        limits.append(write_adapter(adapter, whole, target, offline))
        _open_to_all(target)
        companions[adapter.given.inside] = LocalModel(target.resolve(), adapter.given.inside)
    if whole.draft and whole.draft.model:
        draft = _write_one(whole.draft.model, beside / "draft", needs_weights, True, offline)
        limits.append("the draft had dummy weights")
        companions[DRAFT_INSIDE] = LocalModel(draft.model.folder, DRAFT_INSIDE)
        dummy = replace(dummy, brings_code=dummy.brings_code or draft.brings_code)
    return replace(dummy, model=replace(dummy.model, companions=companions), limits=tuple(limits))


def _open_to_all(folder: Path) -> None:
    """The server runs as another user."""
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


def _write_one(
    whole: ModelDescription, folder: Path, needs_weights: bool, uncut: bool, offline: bool
) -> Dummy:
    model = whole.ref
    source = open_source(model, offline)
    cut = (
        Cut(dict(whole.config), None, {}) if uncut else cut_config(whole.config, f"{source.name}/config.json")
    )
    target = folder / model.inside.removeprefix(f"{MODELS}/")
    target.mkdir(parents=True)
    for file, size in source.sizes.items():
        if _SMALL_FILES.fullmatch(file) and size <= _LARGEST_SMALL_FILE:
            _copy(source, file, target)
    supplied = dict(_supply_config_class(target, cut.config, whole))
    supplied.update(_supply_modelopt_keys(target, whole))
    _write_json(target / "config.json", cut.config)
    described = describe_config(source.name, cut.config)
    supplied.update(_supply_tokenizer(target, replace(described, task=whole.task)))
    limits = ["the model had dummy weights" if uncut else _describe_cut(cut), *supplied.values()]
    if needs_weights:
        tensors.write_zeros(target / "model.safetensors", _tensors(source, cut, described))
    limits += copy_pooling(source, target)
    _open_to_all(target)
    media = tuple(kind for kind in whole.modalities if kind in ("image", "audio"))
    if "video" in whole.modalities:
        limits.append("no video was sent")
    brings_code = any(file.endswith(".py") for file in source.sizes) or bool(whole.code.unread)
    local = LocalModel(target.resolve(), model.inside)
    return Dummy(local, described, whole, media, tuple(limits), tuple(supplied), brings_code)


def _copy(source: Source, file: str, target: Path) -> None:
    try:
        shutil.copyfile(source.fetch(file), target / file)
    except PermissionError as error:
        raise InputError("bad-model", f"Cannot read {source.name}/{file}: {error.strerror}.") from error


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value), encoding="utf-8")


def _describe_cut(cut: Cut) -> str:
    return f"the model had dummy weights, {describe_cut(cut)}; whether all of it fits is not judged"


def _supply_config_class(
    target: Path, config: dict[str, Any], whole: ModelDescription
) -> Iterator[tuple[str, str]]:
    """Only a config by itself comes here with code missing: a checkpoint has been refused for that."""
    missing = [*whole.code.missing, *whole.code.missing_for_network]
    if not (missing and "auto_map" in config):
        return
    inner = [key for key in (*LANGUAGE_KEYS, *TOWER_KEYS) if isinstance(config.get(key), dict)]
    constants = {
        "MODEL_TYPE": whole.model_type or "",
        "INNER_KEYS": inner,
        "LANGUAGE_KEY": next((key for key in inner if key in LANGUAGE_KEYS), ""),
    }
    template = Path(__file__).with_name("config_class.py.txt").read_text(encoding="utf-8")
    code = re.sub("|".join(constants), lambda name: ascii(constants[name[0]]), template)
    (target / f"{_CONFIG_MODULE}.py").write_text(code, encoding="utf-8")
    config["auto_map"] = {"AutoConfig": f"{_CONFIG_MODULE}.StandIn"}
    yield (
        "code",
        f"the folder lacks {', '.join(missing)}, so a plain config class stood for the model's own code",
    )


def _supply_modelopt_keys(target: Path, whole: ModelDescription) -> Iterator[tuple[str, str]]:
    """A config by itself may have lost keys that its checkpoint has."""
    given, path = whole.modelopt.get("quantization"), target / "hf_quant_config.json"
    if whole.is_config_only and whole.lacks_producer and isinstance(given, dict):
        usual = {"group_size": 16, "exclude_modules": []} if given.get("quant_algo") == "NVFP4" else {}
        _write_json(path, {**whole.modelopt, "producer": {"name": "modelopt"}, "quantization": usual | given})
        yield "producer", f"{path.name} names no producer, so ModelOpt's usual keys were supplied"


def _supply_tokenizer(target: Path, model: ModelDescription) -> Iterator[tuple[str, str]]:
    """Each part that the model lacks, with what was done about it."""
    config, known = Config(model.config, model.name), processor_of(model.model_type)
    processor = known or Processor()
    present = [path.name for path in target.iterdir()]
    if not any(fnmatch(name, pattern) for name in present for pattern in _VOCABULARIES):
        for name, value in tokenizer_files(config, processor).items():
            _write_json(target / name, value)
        yield (
            "tokenizer",
            "the model has no tokenizer, so a stand-in was supplied, and envbuild's parsers were left off",
        )
    if model.task == "generate" and not _has_chat_template(target):
        (target / "chat_template.jinja").write_text(chat_template(processor), encoding="utf-8")
        yield "chat template", "the model has no chat template, so ChatML was supplied"
    if model.modalities == ("text",) or any(name in present for name in _PROCESSOR_FILES):
        return
    if settings := processor_settings(config, processor):
        _write_json(target / _PROCESSOR_FILES[0], settings)
        yield "processor", f"the model has no {_PROCESSOR_FILES[0]}, so a stand-in was supplied"
    elif known is None:
        yield (
            "processor",
            f"the model has no {_PROCESSOR_FILES[0]}, and no stand-in is known for {model.model_type}",
        )


def _has_chat_template(target: Path) -> bool:
    holders = [
        path for name in ("tokenizer_config.json", "processor_config.json") for path in target.glob(name)
    ]
    return any(target.glob("chat_template.*")) or any(b'"chat_template"' in p.read_bytes() for p in holders)


def _tensors(source: Source, cut: Cut, described: ModelDescription) -> tensors.Tensors:
    """By the checkpoint's own headers, or else by its family."""
    shards = [name for name in source.sizes if _SHARD.fullmatch(name)]
    listed = _headers(source, shards) if shards else {}
    found = tensors.of_kept_layers(listed, cut) or tensors.from_dimensions(described)
    if not found:
        method = f"{described.quantization.method} " if described.quantization else ""
        kind = f"{method}{described.model_type}"
        raise SurroundingsError(
            "inconclusive",
            f"This engine cannot make up weights, and the tensors of a {kind} model do not follow from its "
            "config. Pass a folder or a hub id that has its .safetensors files: only their headers are read.",
        )
    return found


def _headers(source: Source, shards: list[str]) -> tensors.Tensors:
    if source.folder:
        paths = [source.folder / name for name in shards] if has_weights(source.folder) else []
        return {name: tensor for path in paths for name, tensor in tensors.tensors_in(path).items()}
    import huggingface_hub as hub

    try:
        files = hub.get_safetensors_metadata(source.name, revision=source.revision).files_metadata
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        message = f"Cannot read the headers of {source.name}'s weights ({type(error).__name__})."
        raise SurroundingsError(
            "model-unreachable", f"{message} Without the hub, pass --model DIR."
        ) from error
    return {
        name: tensors.Tensor(entry.dtype, tuple(entry.shape))
        for file in files.values()
        for name, entry in file.tensors.items()
    }
