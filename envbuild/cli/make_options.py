"""The options that say which stack to make, for `make` and the commands that start with it."""

from __future__ import annotations

from typing import Annotated

from typer import Option

from envbuild.resolve.inputs import RawInputs

Texts = list[str] | None

Engine = Annotated[
    str | None,
    Option("--engine", metavar="NAME[SPEC]", help="vllm, sglang, ..., 'vllm[audio]==0.10.2' or a wheel."),
]
Model = Annotated[
    str | None,
    Option("--model", metavar="ID|DIR", help="Choose for this hub model or folder; config.json is enough."),
]
GpuCount = Annotated[int | None, Option("--gpu-count", metavar="N", help="How many cards share the model.")]
TrustRemoteCode = Annotated[
    bool, Option("--trust-remote-code", help="Let the engine run the model's own Python code.")
]
Requirements = Annotated[
    Texts,
    Option("--requirement", "-r", metavar="FILE", help="A requirements file, pyproject.toml or pylock.toml."),
]
Extras = Annotated[Texts, Option("--with", metavar="REQ|WHEEL", help="Install this too.")]
Constraints = Annotated[Texts, Option("--constraint", metavar="REQ|FILE", help="Bound a package.")]
Overrides = Annotated[Texts, Option("--override", metavar="REQ|FILE", help="Replace every pin on a package.")]
Apt = Annotated[Texts, Option("--apt", metavar="PKG", help="A Debian package for the image.")]
Allow = Annotated[Texts, Option("--allow", metavar="CODE:PACKAGE", help="Waive a false alarm.")]
BaseImage = Annotated[
    str | None, Option("--base-image", metavar="REF", help="A Debian or Ubuntu image with that Python.")
]
Variant = Annotated[
    str | None, Option("--variant", metavar="NAME", help="A build on the vendor's index, such as cu129.")
]
Glibc = Annotated[
    str | None,
    Option("--glibc", metavar="X.Y", help="Only wheels that load with this glibc, such as 2.28."),
]
Copies = Annotated[Texts, Option("--copy", metavar="SRC:DEST", help="Put your file or folder in the image.")]
Entrypoint = Annotated[
    str | None,
    Option("--entrypoint", metavar="CMD", help="What the image starts, not the engine's server."),
]
Compat = Annotated[
    bool, Option("--compat", help="A newer engine on a data-centre card's old driver. Unproven.")
]
Upgrade = Annotated[bool, Option("--upgrade", help="Ask the index, and let pins move.")]
Resolver = Annotated[str, Option("--resolver", metavar="uv|pip-tools", help="What resolves.")]
Force = Annotated[bool, Option("--force", help="Overwrite generated files that were edited.")]


def raw_inputs(
    *,
    requirements: Texts,
    extras: Texts,
    constraint: Texts,
    override: Texts,
    apt: Texts,
    allow: Texts,
    base_image: str | None,
    variant: str | None,
    glibc: str | None,
    copy: Texts,
    entrypoint: str | None,
    compat: bool,
) -> RawInputs:
    return RawInputs(
        requirements=tuple(requirements or ()),
        extras=tuple(extras or ()),
        constraints=tuple(constraint or ()),
        overrides=tuple(override or ()),
        apt=tuple(apt or ()),
        allow=tuple(allow or ()),
        base_image=base_image,
        variant=variant,
        glibc=glibc,
        copy=tuple(copy or ()),
        entrypoint=entrypoint,
        compat=compat,
    )
