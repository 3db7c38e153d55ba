"""Which files of a model's folder an engine loads: `[[weights]]` in matrices/models/<package>.toml."""

from envbuild.catalog.conditions import check_ranges
from envbuild.formats import Model


class WeightFiles(Model, frozen=True, kw_only=True):
    """Of an engine's entries, the first counts whose `files`, a glob, match anything.

    They are all loaded, unless the folder has the `index`: then the files that it names are.
    """

    files: str
    index: str | None = None
    versions: str = ""

    def __post_init__(self) -> None:
        check_ranges("versions", self.versions)
        if not self.files or "/" in f"{self.files}{self.index}":
            raise ValueError("`files` and `index` are names at the top of a model's folder")


USUAL_WEIGHT_FILES = (
    WeightFiles(files="model*.safetensors", index="model.safetensors.index.json"),
    WeightFiles(files="consolidated*.safetensors", index="consolidated.safetensors.index.json"),
    WeightFiles(files="*.safetensors", index="model.safetensors.index.json"),
    WeightFiles(files="pytorch_model*.bin", index="pytorch_model.bin.index.json"),
    *(WeightFiles(files=files) for files in ("adapter_model.bin", "consolidated*.pth", "*.gguf")),
)
"""For an engine that is not known, or whose data does not say."""
