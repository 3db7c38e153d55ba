"""From a command's keywords to its flags, and from those to its help."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand, TyperOption

from envbuild.api.keywords import keyword_of

StackName = Annotated[
    str | None,
    Argument(metavar="[STACK]", help="A stack's name or record. Without it, every stack of envbuild.toml."),
]

_OWN, _GENERAL = "Options", "General"
_PLACES = {"Arguments": -2, _OWN: -1, "Build": 1, "Verification": 2, _GENERAL: 3}
"""The other headings come in between, in the order of their first options."""
_LONGEST_PLAIN_LIST = 12


def typer_parameters(command: Callable[..., object]) -> Iterator[inspect.Parameter]:
    """All but the first of the command's parameters, as typer takes them, and `--json`."""
    _printer, *parameters = inspect.signature(command).parameters.values()
    for parameter in parameters:
        keyword = keyword_of(parameter.annotation)
        if keyword is None:
            yield parameter.replace(kind=parameter.KEYWORD_ONLY)
        elif words := keyword.flag.spelling.split():
            option = Option(
                None if keyword.repeats else keyword.default,
                *(word for word in words if word.startswith("-")),
                metavar=None if words[-1].startswith("-") else words[-1],
                help=keyword.flag.help,
                rich_help_panel=keyword.flag.heading,
            )
            kind = list[keyword.kind] if keyword.repeats else keyword.kind  # type: ignore[name-defined]
            yield parameter.replace(kind=parameter.KEYWORD_ONLY, default=option, annotation=kind)
    option = Option(False, "--json", help="Print one JSON object on stdout.", rich_help_panel=_GENERAL)
    yield inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=option, annotation=bool)


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = [word.partition("=")[0] for word in args if word.startswith("--")]
        if len(set(flags)) < len(flags):
            self._refuse_second_values(ctx, args)
        return super().parse_args(ctx, args)

    def _refuse_second_values(self, ctx: Any, args: list[str]) -> None:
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

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """A long list goes under headings."""
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            heading = getattr(parameter, "rich_help_panel", None) or _OWN
            if not isinstance(parameter, TyperOption):
                heading = "Arguments"
            elif len(self.params) <= _LONGEST_PLAIN_LIST:
                heading = _OWN
            elif parameter.name == "help":
                heading = _GENERAL
            sections[heading].append(parameter.get_help_record(ctx))
        for heading in sorted(sections, key=lambda name: _PLACES.get(name, 0)):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])
