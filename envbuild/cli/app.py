"""The command line. A command's module is imported only when that command may run."""

import copy
import importlib
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from envbuild import __version__
from envbuild.cli import output

COMMANDS = (
    "make",
    "serve",
    "inspect",
    "matrix",
    "doctor",
    "build",
    "install",
    "diff",
    "verify",
    "publish",
    "audit",
    "download",
    "export",
    "job",
    "refresh",
    "rehearse",
    "cache",
)


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The parser keeps the last of an option's values, so a twin that keeps all reads first."""
        twin = copy.copy(self)
        twin.params = [copy.copy(parameter) for parameter in self.params]
        single = [p for p in twin.params if isinstance(p, TyperOption) and not (p.multiple or p.is_flag)]
        for option in single:
            option.multiple = True
        given, _, _ = twin.make_parser(ctx).parse_args(list(args))
        for option in single:
            if len(set(given.get(option.name or "", ()))) > 1:
                ctx.fail(f"{option.opts[0]} takes one value, and was given different ones.")
        return super().parse_args(ctx, args)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"envbuild {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Pinned, verified LLM engine environments that can run on your GPU and driver.

    Example: envbuild make --gpu "RTX 5090" --driver 580
    """


def build_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in names:
        app.command(name, cls=_Command)(importlib.import_module(f"envbuild.cli.{name}").command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    args = list(sys.argv[1:] if arguments is None else arguments)
    name = args[0] if args and args[0] in COMMANDS else None
    app = build_app([name] if name else COMMANDS)
    keys = importlib.import_module(f"envbuild.cli.{name}").KEYS if name else ()
    own = args[: args.index("--")] if "--" in args else args
    sys.exit(output.guard(lambda: app(args, "envbuild", standalone_mode=False), keys, "--json" in own))
