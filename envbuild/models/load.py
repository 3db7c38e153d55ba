"""From a hub id or a folder to a ModelDescription. No weight is read, and none of the model's code is run."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from envbuild.catalog.model_data import Modality, Task
from envbuild.errors import EnvbuildError, InputError
from envbuild.models.adapter import (
    ADAPTER_CONFIG,
    Adapter,
    adapter_tensors,
    base_of,
    describe_adapter,
    is_adapter,
)
from envbuild.models.chat import read_chat
from envbuild.models.config import Config
from envbuild.models.description import Draft, ModelDescription, WeightSize
from envbuild.models.draft import draft_kind
from envbuild.models.own_code import read_own_code
from envbuild.models.quantization import quantization_settings, read_quantization
from envbuild.models.ref import ModelRef
from envbuild.models.shape import read_context, read_shape
from envbuild.models.size import computed_size
from envbuild.models.source import LARGEST_FILE, Source, open_source
from envbuild.models.task import Basis, check_task, task_of
from envbuild.models.use import AS_IT_IS, AdapterRef, Use, short_name
from envbuild.models.weights import is_lfs_pointer, sibling_shards

_WITH_AUTO_MAP = ("tokenizer_config.json", "preprocessor_config.json", "processor_config.json")
_WEIGHT_FILES = (r"(?!consolidated|adapter_).*\.safetensors", r"pytorch_model.*\.bin")
_NOT_CONFIG = re.compile(r"\.(safetensors|bin)$|^tokenizer\.(json|model)$")
_BYTE_LEVEL = re.compile(rb'"type":\s*"ByteLevel"')
_MODALITY_KEYS: dict[Modality, str] = {
    "image": r"vision_config|visual|vision_tower|mm_vision_tower|img_processor|image_token_(id|index)",
    "video": r"video_token_(id|index)",
    "audio": r"audio_config|audio_processor|audio_token_(id|index)|num_mel_bins",
}
_ENCODER_KEYS: dict[Modality, str] = {
    "image": "vision_config",
    "video": "vision_config",
    "audio": "audio_config",
}


def load_model(model: ModelRef, offline: bool = False, use: Use = AS_IT_IS) -> ModelDescription:
    """The model's config.json alone is enough. For an adapter, it is its base with that adapter."""
    source, adapters = open_source(model, offline), []
    if is_adapter(source):
        base, use = on_its_base(model, source, use)
        adapters = [replace(_adapter(use.adapters[0], source), is_the_model=True)]
        source = _open_base(base, model, offline)
    described = _load(source)
    adapters += (load_adapter(given, offline) for given in use.adapters[len(adapters) :])
    if use.task:
        check_task(use.task, source.name, described.architecture, "audio" in described.modalities)
        described = replace(described, task=use.task, task_basis="asked")
    draft = _draft(use.draft, offline) if use.draft else None
    return replace(described, adapters=tuple(adapters), draft=draft)


def on_its_base(adapter: ModelRef, source: Source, use: Use) -> tuple[ModelRef, Use]:
    """The base that an adapter's config names, and the use with that adapter first."""
    first = AdapterRef.named_after(adapter)
    adapters = (first, *(other for other in use.adapters if other != first))
    return base_of(adapter, _adapter_config(source)), Use(use.task, adapters, use.draft)


def _open_base(base: ModelRef, adapter: ModelRef, offline: bool) -> Source:
    try:
        return open_source(base, offline)
    except EnvbuildError as error:
        message = f"{adapter} is a LoRA adapter of {base}. {error.message}"
        raise type(error)(
            error.code, f"{message} With a copy of that, pass --model DIR --adapter {adapter}."
        ) from error


def load_adapter(given: AdapterRef, offline: bool = False) -> Adapter:
    """Its adapter_config.json alone is enough."""
    return _adapter(given, open_source(given.ref, offline))


def _adapter(given: AdapterRef, source: Source) -> Adapter:
    config = _adapter_config(source)
    return describe_adapter(
        given, config, {name: shape for name, (_, shape) in adapter_tensors(source).items()}
    )


def _adapter_config(source: Source) -> Config:
    if config := _document(source, ADAPTER_CONFIG):
        return config
    inner = sorted(source.folder.glob(f"*/{ADAPTER_CONFIG}")) if source.folder else []
    hint = f" Pass {inner[-1].parent} instead." if inner else ""
    raise InputError("bad-model", f"{source.name} is no LoRA adapter: it has no {ADAPTER_CONFIG}.{hint}")


def _draft(ref: ModelRef, offline: bool) -> Draft:
    source = open_source(ref, offline)
    described = _load(source)
    config = Config(described.config, source.name)
    # As the speculators library saves a head.
    if layer := config.table("transformer_layer_config"):
        described = replace(described, shape=read_shape(layer))
    return Draft(ref, draft_kind(short_name(ref), config), described)


def _load(source: Source) -> ModelDescription:
    config = _document(source, "config.json")
    if config is None and "params.json" in source.sizes:
        # Mistral's own layout, which engines read and which names no architecture.
        return ModelDescription(source.name, (), None, folder=source.folder, revision=source.revision)
    if config is None:
        raise InputError("bad-model", _without_config(source))
    described = _describe(source.name, config, _document(source, "hf_quant_config.json"))
    others = [document for name in _WITH_AUTO_MAP if (document := _document(source, name))]
    task, basis = _task(source, config, described.architecture)
    return replace(
        described,
        task=task,
        task_basis=basis,
        weights=_measured_size(source, described) or described.weights,
        has_mislabelled_tokenizer=_has_mislabelled_tokenizer(source),
        code=read_own_code([config, *others], source.read),
        chat=read_chat(source, [*others, *filter(None, [_document(source, "chat_template.json")])]),
        is_config_only=source.is_partial or not any(_NOT_CONFIG.search(name) for name in source.sizes),
        folder=source.folder,
        revision=source.revision,
    )


def _task(source: Source, config: Config, architecture: str | None) -> tuple[Task, Basis]:
    saved = _document(source, "config_sentence_transformers.json")
    kinds = [str(module.get("type")).rpartition(".")[2] for module in sentence_modules(source)]
    name = short_name(ModelRef(source.name, folder=source.folder))
    return task_of(name, architecture, config, kinds, saved.text("model_type") if saved else None)


def sentence_modules(source: Source) -> list[dict[str, Any]]:
    """The steps that sentence-transformers puts after the network."""
    listed = _json(source, "modules.json")
    return [module for module in listed if isinstance(module, dict)] if isinstance(listed, list) else []


def describe_config(name: str, values: Mapping[str, Any]) -> ModelDescription:
    """The description that the contents of a config.json give by themselves."""
    config = Config(values, name)
    return replace(_describe(name, config, None), code=read_own_code([config], lambda file: None))


def _describe(name: str, config: Config, modelopt: Config | None) -> ModelDescription:
    language = config.language
    architectures, model_type = _architectures(config), config.text("model_type")
    if not architectures and not model_type:
        raise InputError("bad-model", f"{config.source} names neither `architectures` nor `model_type`.")
    shape, quantization = read_shape(config), read_quantization(config, modelopt)
    inner_types = (inner.text("model_type") for _, inner in config.nested())
    dtypes = (table.text(key) for table in (config, language) for key in ("dtype", "torch_dtype"))
    return ModelDescription(
        name=name,
        architectures=architectures,
        model_type=model_type,
        dtype=next((dtype.removeprefix("torch.") for dtype in dtypes if dtype), None),
        quantization=quantization,
        quantization_settings=quantization_settings(config, modelopt),
        modalities=_modalities(config),
        shape=shape,
        context=read_context(language),
        weights=computed_size(config, shape, quantization) if shape else None,
        language_architecture=None if language is config else next(iter(_architectures(language)), None),
        inner_types=tuple(dict.fromkeys(filter(None, inner_types))),
        has_only_rope_parameters=bool(language.table("rope_parameters"))
        and "rope_theta" not in language.values,
        config_keys=frozenset(key for table in _tables(config) for key in table.values if table.values[key]),
        config=config.values,
        modelopt=modelopt.values if modelopt else {},
    )


def _architectures(config: Config) -> tuple[str, ...]:
    names = config.values.get("architectures") or []
    if not isinstance(names, list) or not all(isinstance(n, str) and n.isidentifier() for n in names):
        raise config.wrong("architectures", "a list of class names")
    return tuple(names)


def _tables(config: Config) -> tuple[Config, ...]:
    return (config, *(inner for _, inner in config.nested()))


def _modalities(config: Config) -> tuple[Modality, ...]:
    """A family's configs all have its tokens' ids. A member that lacks an encoder sets that to null."""
    keys = [key for table in _tables(config) for key, value in table.values.items() if value is not None]
    nulls = {key for table in _tables(config) for key in table.values} - set(keys)
    found = (m for m, pattern in _MODALITY_KEYS.items() if any(re.fullmatch(pattern, key) for key in keys))
    return ("text", *(each for each in found if _ENCODER_KEYS[each] not in nulls))


def _json(source: Source, file: str) -> object:
    raw = source.read(file)
    if raw is None:
        return None
    name = f"{source.name}/{file}"
    if is_lfs_pointer(raw):
        raise InputError("bad-model", f"{name} is a Git LFS pointer. Run `git lfs pull` in the folder.")
    try:
        # As transformers reads it: Infinity and NaN pass, a byte order mark does not.
        return json.loads(raw.decode())
    except (ValueError, RecursionError) as error:
        message = f"{name} is not JSON in plain UTF-8, which is all that engines read: {error}."
        raise InputError("bad-model", message) from error


def _document(source: Source, file: str) -> Config | None:
    if file not in source.sizes:
        return None
    values, name = _json(source, file), f"{source.name}/{file}"
    if not isinstance(values, dict):
        raise InputError("bad-model", f"{name} is not a JSON object.")
    return Config(values, name)


def _without_config(source: Source) -> str:
    if ADAPTER_CONFIG in source.sizes:
        return f"{source.name} is a LoRA adapter, and a whole model is needed here."
    if any(name.endswith(".gguf") for name in source.sizes):
        return f"{source.name} holds GGUF files and no config.json. Pass the model that they were made from."
    inner = sorted(source.folder.glob("snapshots/*/config.json")) if source.folder else []
    return f"{source.name} has no config.json." + (f" Pass {inner[-1].parent} instead." if inner else "")


def _measured_size(source: Source, model: ModelDescription) -> WeightSize | None:
    """None unless every shard is there."""
    for pattern in _WEIGHT_FILES:
        names = {name for name in source.sizes if re.fullmatch(pattern, name)}
        shards = sibling_shards(names | _indexed_siblings(source, names))
        total = sum(source.sizes[name] for name in shards or names) if shards <= names else 0
        if total:
            # The size is that in 16 bits. Some configs say float32 of weights that are 16 bits already.
            is_wide = model.weights is None or total > 1.5 * model.weights.bytes
            halved = model.dtype == "float32" and not model.quantization and is_wide
            return WeightSize(total // 2 if halved else total, "files")
    return None


def _indexed_siblings(source: Source, names: set[str]) -> set[str]:
    """In an incomplete copy, only the index shows where a series of shards starts and ends."""
    index = "model.safetensors.index.json"
    if not (source.folder or source.is_partial) or source.sizes.get(index, 0) > LARGEST_FILE:
        return set()
    endings = tuple(name[name.rindex("-of-") :] for name in names if "-of-" in name)
    quoted = (source.read(index) or b"").decode(errors="replace").split('"') if endings else []
    return {name for name in set(quoted) if name.endswith(endings)}


def _has_mislabelled_tokenizer(source: Source) -> bool:
    settings = _document(source, "tokenizer_config.json")
    label = settings.values.get("tokenizer_class") if settings else None
    if label not in ("LlamaTokenizer", "LlamaTokenizerFast") or "tokenizer.model" in source.sizes:
        return False
    is_readable = source.sizes.get("tokenizer.json", 0) <= LARGEST_FILE
    return is_readable and _BYTE_LEVEL.search(source.read("tokenizer.json") or b"") is not None
