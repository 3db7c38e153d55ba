"""From a group of options, a TypedDict of `Annotated[type, Flag]`, to keywords and the library's values."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

from msgspec import Struct

from envbuild.errors import InputError

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
else:
    from typing_extensions import Unpack as Unpack

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class Flag(Struct, frozen=True):
    """`spelling` is as in the help, such as `--gpu GPU`. Without one, only a program can give the option."""

    heading: str
    spelling: str = ""
    help: str = ""
    default: object = None


class Keyword(Struct, frozen=True):
    """`kind` is the first type that the option is declared with. Any other is turned into that."""

    flag: Flag
    kind: Any
    repeats: bool

    @property
    def default(self) -> object:
        return () if self.repeats else False if self.kind is bool else self.flag.default

    def checked(self, value: Any) -> object:
        if not self.repeats:
            return self._converted(value)
        # A lone string is one value, not a sequence of letters.
        return tuple(map(self._converted, [value] if isinstance(value, str | Path) else value or ()))

    def _converted(self, value: Any) -> object:
        if get_origin(self.kind) is Literal and value not in get_args(self.kind):
            name, choices = self.flag.spelling.split()[0], ", ".join(get_args(self.kind))
            raise InputError("usage", f"{name} takes one of {choices}, not {value!r}.")
        return self.kind(value) if value is not None and self.kind in (str, Path) else value


def keyword_of(annotation: Any) -> Keyword | None:
    """None for a parameter that has no Flag."""
    flag = getattr(annotation, "__metadata__", [None])[0]
    if not isinstance(flag, Flag):
        return None
    kind = annotation.__origin__
    repeats = get_origin(kind) is Sequence
    while get_args(kind) and get_origin(kind) is not Literal:
        kind = get_args(kind)[0]
    return Keyword(flag, kind, repeats)


def spelled_out(function: F) -> F:
    """Gives `**options: Unpack[Group]` the group's own signature. The function gets every option, checked."""
    signature = inspect.signature(function)
    signature = signature.replace(parameters=list(_parameters(signature)))

    @wraps(function)
    def checking(*arguments: object, **options: object) -> object:
        call = signature.bind(*arguments, **options)
        call.apply_defaults()
        for name, parameter in signature.parameters.items():
            if keyword := keyword_of(parameter.annotation):
                call.arguments[name] = keyword.checked(call.arguments[name])
        return function(**call.arguments)

    checking.__signature__ = signature  # type: ignore[attr-defined]
    return cast(F, checking)


def _parameters(signature: inspect.Signature) -> Iterator[inspect.Parameter]:
    for parameter in signature.parameters.values():
        if parameter.kind is not parameter.VAR_KEYWORD:
            yield parameter
            continue
        (group,) = get_args(parameter.annotation)
        for name, default in _defaults(group).items():
            annotation = group.__annotations__[name]
            yield inspect.Parameter(name, parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _defaults(group: type) -> dict[str, object]:
    keywords = {name: keyword_of(annotation) for name, annotation in group.__annotations__.items()}
    return {name: keyword.default for name, keyword in keywords.items() if keyword}


def changed(group: type, options: Mapping[str, object]) -> set[str]:
    """Those of the group's options that do not have their default."""
    return {name for name, default in _defaults(group).items() if options[name] != default}


def only(taker: object, options: Mapping[str, object]) -> dict[str, Any]:
    """The options that a group, a class or a function has a name for."""
    return {name: value for name, value in options.items() if name in taker.__annotations__}


def filled(taker: Callable[..., T], options: Mapping[str, object], **instead: object) -> T:
    """A value of the library, from the options that have the names of its fields."""
    return taker(**{**only(taker, options), **instead})
