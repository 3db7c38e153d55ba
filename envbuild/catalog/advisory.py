"""Faults that no binary shows: the schema of matrices/advisories.toml."""

from typing import Literal

from envbuild.catalog.conditions import check_ranges, check_requirements
from envbuild.catalog.engine import Name, Variable
from envbuild.findings import Code
from envbuild.formats import Model
from envbuild.hardware.gpu import check_patterns


class Condition(Model, frozen=True):
    """Every part that is given must hold. `cards` narrows `gpus` when the card's name is known."""

    packages: dict[Name, str] = {}
    """Each package with the range in which it has the fault."""
    unless: dict[Name, str] = {}
    """Packages, any of which makes it not hold."""
    gpus: tuple[str, ...] = ()
    cards: tuple[str, ...] = ()
    """Names of cards. A bare architecture includes them."""
    serve_args: tuple[str, ...] = ()
    without_flags: tuple[str, ...] = ()
    """Flags that must be absent, as `serve_args` must be present."""
    model: str | None = None
    """A regular expression for the model's name."""
    traits: tuple[str, ...] = ()
    """The model's traits or types, where `a|b` is either. Only the rules about models know them."""
    in_log: tuple[Name, ...] = ()
    """Signatures, one of which a log must show. Only `doctor` has a log, so `make` is not affected."""

    def __post_init__(self) -> None:
        check_ranges("packages", *self.packages.values())
        check_ranges("unless", *self.unless.values())
        check_ranges("gpus", *self.gpus)
        check_patterns([self.model or ""])


class Fix(Model, frozen=True):
    """What `make` applies. With `every_gpu`, a pin that harms no other GPU goes into the shared stack.

    Pins are recorded in the lock with the reason. An override replaces another package's exact pin, and
    the user's own override of that package wins. A warning's pin gives way to a request or a model that
    contradicts it. A pin for some models is applied only with `--model`. Without `every_gpu`, a pin for
    some GPUs makes a stack of its own. Flags and variables go in the run line of the GPUs concerned.
    """

    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    every_gpu: bool = False
    env: dict[Variable, str] = {}
    serve_args: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_requirements("constraints", self.constraints)
        check_requirements("overrides", self.overrides)


class Advisory(Model, frozen=True):
    """An error with no fix makes `make` step back to an older release."""

    id: Name
    reason: str
    remedy: str
    source: str
    confidence: Literal["confirmed", "likely"]
    when: Condition
    fix: Fix = Fix()
    code: Code = "advisory"
    severity: Literal["error", "warning", "note"] = "error"
