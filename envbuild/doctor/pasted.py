"""A pasted report as an Environment. The text is only ever matched: nothing in it is run or fetched."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from operator import itemgetter

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from envbuild.catalog.catalog import Catalog
from envbuild.doctor.blocks import Block, find_blocks
from envbuild.doctor.environment import Environment
from envbuild.doctor.markup import without_emphasis, without_markup
from envbuild.doctor.readers.claims import Claim, Field, Trust, native_engines, parse_version
from envbuild.doctor.readers.containers import Container, container_claims, serving
from envbuild.errors import InputError
from envbuild.hardware.arch import Arch
from envbuild.hardware.gpus import Gpu, GpuTable
from envbuild.hardware.target import PLATFORMS
from envbuild.logs.routine import without_routine
from envbuild.logs.text import decode, normalise
from envbuild.logs.wrappers import unwrap

LIMIT = 32 << 20
"""The largest report, in bytes."""
_PROMPT = re.compile(r"""((?:prompt: |prompt=|Input\(text=)(['"]))(?:\\.|(?!\2)[^\\\n]){0,100000}""")


def decoded(report: bytes | str) -> str:
    if len(report) > LIMIT:
        raise InputError(
            "report-too-large",
            f"The report is larger than the limit of {LIMIT >> 20} MiB. Pass the start and the end of the "
            "log, such as `(head -c 5M LOG; tail -c 5M LOG) | envbuild doctor -`.",
        )
    text = decode(report) if isinstance(report, bytes) else report
    # Among line feeds, a lone carriage return redraws a line. With none, it ends one.
    return text if "\n" in text else text.replace("\r", "\n")


def plain_text(report: bytes | str) -> str:
    """The report's lines, whatever terminal, log collector or browser they came through."""
    return without_routine(_without_prompts(without_emphasis(unwrap(normalise(decoded(report))))))


def _without_prompts(text: str) -> str:
    """Engines log their requests, and what a server's users ask about says nothing of the server."""
    return _PROMPT.sub(itemgetter(1), text)


def read_environment(text: str, catalog: Catalog, containers: Sequence[Container] = ()) -> Environment:
    """The environment of whoever wrote `plain_text`. What contradicts it is somebody else's."""
    merged = _Merged(catalog)
    for block in find_blocks(without_markup(text), catalog, _deployed(containers, catalog)):
        merged.add(block)
    return merged.environment()


def _deployed(containers: Sequence[Container], catalog: Catalog) -> list[Block]:
    """The first container that runs an engine or, failing that, installs something."""
    others = ((container, None) for container in containers if container.requirements)
    for container, engine in (*serving(containers, catalog), *others):
        if claims := list(container_claims(container, engine, catalog)):
            return [Block(claims, 0, Trust.LOG, "a deployment file", pins=bool(container.requirements))]
    return []


def _gpus(claims: Iterable[Claim], table: GpuTable) -> tuple[Gpu, ...]:
    """Names can be virtual or rebranded, so a stated compute capability wins."""
    cards: dict[str, Gpu | None] = {}
    stated: dict[str, Gpu] = {}
    for claim in claims:
        if claim.field == "gpu":
            cards[claim.name] = table.find(claim.value.replace("_", " "))
        elif claim.field == "capability" and (arch := Arch.parse(claim.value)) in table.archs and arch:
            stated[claim.name] = table.of_arch(arch)
    for name, gpu in stated.items():
        if not (card := cards.get(name)) or card.arch != gpu.arch:
            cards[name] = gpu
    return tuple(dict.fromkeys(filter(None, cards.values())))


def _sized_gpus(claims: Iterable[Claim], table: GpuTable) -> tuple[Gpu, ...]:
    """The cards whose whole name is understood, such as A100-SXM4-80GB, with their memory."""
    cards = []
    for name in islice(dict.fromkeys(claim.value for claim in claims if claim.field == "gpu"), 16):
        with suppress(InputError):
            cards.append(replace(table.parse(name), count=None))
    return tuple(cards)


def _same_release(first: str, second: str) -> bool:
    return parse_version(first.partition("+")[0]) == parse_version(second.partition("+")[0])


class _Merged:
    """Takes blocks in order of trust. The first to say a thing is believed."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._engines = native_engines(catalog)
        self._values: dict[Field, str] = {}
        self._packages: dict[str, str] = {}
        self._foreign: set[str] = set()
        self._untagged: set[str] = set()
        self._assumed: set[str] = set()
        self._pinned: set[str] = set()
        self._ranges: dict[str, str] = {}
        self._extras: dict[str, tuple[str, ...]] = {}
        self._has_tool_list = False
        self._gpus: tuple[Gpu, ...] = ()
        self._sized_gpus: tuple[Gpu, ...] = ()
        self._inferred: dict[str, str] = {}
        self._left_out = 0
        self._own_post: int | None = None
        self._strangers: set[int] = set()
        """The replies that describe another environment, so that nothing else in them counts."""
        self._listed = False

    def add(self, block: Block) -> None:
        gpus = _gpus(block.claims, self._catalog.gpus)
        if block.post in self._strangers or self._contradicts(block, gpus):
            self._left_out += block.trust < Trust.SNIPPET
            if self._own_post is not None and block.post > self._own_post:
                self._strangers.add(block.post)
            return
        if self._own_post is None:
            self._own_post = block.post
        is_reply = block.post > self._own_post
        source = "a later reply" if is_reply else block.source
        if gpus and not self._gpus:
            self._gpus, self._sized_gpus = gpus, _sized_gpus(block.claims, self._catalog.gpus)
            self._note("gpus", source)
        untagged = {claim.name for claim in block.claims if claim.field == "untagged"}
        typed = {claim.name for claim in block.claims if claim.field == "assumed"}
        for claim in block.claims:
            if claim.field == "package":
                if self._admits(claim.name, block.trust, is_reply):
                    if claim.name not in self._packages and (
                        claim.name in typed or block.trust >= Trust.GUESS
                    ):
                        self._assumed.add(claim.name)
                    if block.pins and claim.name not in typed:
                        self._pinned.add(claim.name)
                    self._add_package(claim, source, claim.name in untagged, block.trust)
            elif claim.field == "foreign":
                self._foreign.add(claim.name)
            elif claim.field == "range" and not is_reply:
                self._ranges.setdefault(claim.name, claim.value)
            elif claim.field == "extras" and not is_reply:
                self._extras[claim.name] = tuple(
                    map(canonicalize_name, claim.value.replace(",", " ").split())
                )
            elif claim.field not in self._values and claim.value:
                self._values[claim.field] = claim.value
                self._note("driver", source if claim.field == "driver" else None)

    def _contradicts(self, block: Block, gpus: tuple[Gpu, ...]) -> bool:
        if gpus and self._gpus and {g.arch for g in gpus}.isdisjoint(g.arch for g in self._gpus):
            return True
        for claim in block.claims:
            if claim.field == "package" and (claim.name == "torch" or claim.name in self._engines):
                if not _same_release(claim.value, self._packages.get(claim.name, claim.value)):
                    return True
            elif claim.field == "driver" and self._values.get("driver", claim.value)[:3] != claim.value[:3]:
                return True
        return False

    def _admits(self, name: str, trust: Trust, is_reply: bool) -> bool:
        """A version that is only talked about must not displace one that a pin implies."""
        if name in self._packages or trust < Trust.SNIPPET or (trust < Trust.GUESS and not is_reply):
            return True
        if name in self._engines:
            engine = self._engines[name]
            return (
                self._engines.keys().isdisjoint(self._packages)
                and self._values.get("engine", engine) == engine
            )
        return trust is Trust.GUESS and not is_reply and not self._listed

    def _add_package(self, claim: Claim, source: str | None, untagged: bool, trust: Trust) -> None:
        name, known = claim.name, self._packages.get(claim.name)
        if known is None:
            self._packages[name] = claim.value
            self._note(name, source)
            self._listed |= trust < Trust.SNIPPET
            self._has_tool_list |= trust is Trust.TOOL
            if untagged:
                self._untagged.add(name)
        elif not untagged and trust <= Trust.SNIPPET and _same_release(known, claim.value):
            self._untagged.discard(name)
            if trust is Trust.PINNED:
                self._assumed.discard(name)
            if "+" not in known:
                self._packages[name] = claim.value

    def _note(self, what: str, source: str | None) -> None:
        if source:
            self._inferred[what] = f"taken from {source}"

    def _engine(self) -> str | None:
        """A sign or a mere name picks among the engines that are listed, or stands alone if none is."""
        value = self._values.get
        if (stated := value("engine")) in self._catalog.engines:
            return stated
        listed = {engine for name, engine in self._engines.items() if name in self._packages}
        if listed:
            return value("engine_sign") if value("engine_sign") in listed else None
        return value("engine_sign") or value("engine_named")

    def _take_bare_version(self, engine: str | None) -> None:
        """A version that is given with no name, as in "this is v0.11.0", is the engine's."""
        version = self._values.get("engine_version")
        if engine and version and (name := self._catalog.engines[engine].package) not in self._packages:
            self._packages[name] = str(parse_version(version))
            self._assumed.add(name)
            self._note(name, "a sentence")

    def environment(self) -> Environment:
        value = self._values.get
        driver = value("driver")
        if driver is None and (cuda := value("driver_cuda")):
            driver = str(self._catalog.cuda.driver_for_cuda(cuda))
            self._inferred["driver"] = f"the branch that reports CUDA {cuda}"
        engine = self._engine()
        self._take_bare_version(engine)
        is_stated = bool(self._gpus) and "gpus" not in self._inferred
        vendor = (
            None
            if is_stated
            else value("vendor") or (None if self._gpus or driver else value("vendor_named"))
        )
        # A tool's list shows torch's tag, so it is believed over what a person says of the build.
        is_typed = "torch" in self._assumed or "torch" not in self._packages
        # Beside a list of what is installed, a range is only what was once asked for.
        ranges = {} if self._has_tool_list else self._ranges
        return Environment(
            packages=dict(sorted(self._packages.items())),
            foreign=frozenset(self._foreign.intersection(self._packages)),
            untagged=frozenset(self._untagged),
            assumed=frozenset(name for name in self._assumed if "+" not in self._packages[name]),
            pinned=frozenset(self._pinned),
            ranges={name: wanted for name, wanted in ranges.items() if name not in self._packages},
            extras=self._extras,
            torch_cuda=value("torch_cuda") or (value("torch_cuda_said") if is_typed else None),
            torch_targets=tuple(value("torch_targets", "").split()),
            gpus=() if vendor else self._gpus,
            sized_gpus=self._sized_gpus,
            gpu_count=int(value("gpu_count", "0")) or None,
            driver=driver,
            python=value("python"),
            system=value("system"),
            platform=PLATFORMS.get(value("platform", "")),
            glibc=value("glibc"),
            nvcc=value("nvcc"),
            vendor=vendor,
            engine=engine,
            serve_args=tuple(value("serve_args", "").split()),
            model=value("model"),
            inferred=self._inferred,
            left_out=self._left_out,
        )
