"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Out = Annotated[
    Path, Option("--out", metavar="DIR", help="Folder for lockfiles/, dockerfiles/ and reports/.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
Matrices = Annotated[
    list[Path] | None,
    Option("--matrices", metavar="DIR", help="Your own GPUs, engines and advisories, over the shipped ones."),
]
Gpus = Annotated[
    list[str] | None,
    Option("--gpu", metavar="GPU", help='sm_120, 12.0, "RTX 5090", h20 or cpu. May be repeated.'),
]
Driver = Annotated[
    str | None, Option("--driver", metavar="VERSION", help="NVIDIA driver, such as 580 or 580.65.06.")
]
Cuda = Annotated[
    str | None,
    Option("--cuda", metavar="X.Y", help="The CUDA version that nvidia-smi prints; names the driver."),
]
Platform = Annotated[str | None, Option("--platform", metavar="CPU", help="x86_64 or aarch64.")]
Python = Annotated[str | None, Option("--python", metavar="X.Y", help="Python version.")]
Offline = Annotated[bool, Option("--offline", help="Use shipped and cached data only.")]
IndexUrl = Annotated[
    str | None,
    Option("--index-url", metavar="URL", help="Package index. Default: your uv and pip settings."),
]
FindLinks = Annotated[
    list[str] | None,
    Option("--find-links", metavar="DIR|URL", help="A folder or page of wheels, tried before the index."),
]
StackName = Annotated[
    str | None,
    Argument(metavar="[STACK]", help="A stack's name or record. Without it, every stack of envbuild.toml."),
]
