"""Which advisories hold for a set of packages, a GPU and a serve command."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from envbuild.catalog.advisory import Advisory, Condition
from envbuild.catalog.catalog import Catalog
from envbuild.catalog.conditions import arch_matches, version_matches
from envbuild.findings import Finding
from envbuild.hardware.gpus import Gpu
from envbuild.rules.requirements import parse_all
from envbuild.rules.subject import Subject


def packages_match(when: Condition, versions: Mapping[str, str], ignoring: Collection[str] = ()) -> bool:
    def has(name: str, wanted: str) -> bool:
        return name in versions and version_matches(wanted, versions[name])

    return all(
        has(name, wanted) for name, wanted in when.packages.items() if name not in ignoring
    ) and not any(has(name, wanted) for name, wanted in when.unless.items())


def gpus_match(when: Condition, gpus: Sequence[Gpu]) -> bool:
    """A bare architecture stands for all its cards."""
    if not when.gpus and not when.cards:
        return True
    return any(
        arch_matches(when.gpus, gpu.arch) and (not when.cards or gpu.name is None or gpu.name in when.cards)
        for gpu in gpus
    )


def _words(arguments: Sequence[str]) -> str:
    """A command line in one spelling: `--quant_policy=8` becomes ` --quant-policy 8 `."""
    return f" {' '.join(' '.join(arguments).replace('=', ' ').replace('_', '-').split())} "


def command_matches(
    when: Condition,
    serve_args: Sequence[str],
    model: str | None,
    in_log: Collection[str] = (),
    traits: Collection[str] = (),
) -> bool:
    """Whether a run is the advisory's kind of run. `in_log` are the signatures that its log shows."""
    line = _words(serve_args)
    return (
        all(_words([wanted]) in line for wanted in when.serve_args)
        and not any(_words([flag]) in line for flag in when.without_flags)
        and (when.model is None or (model is not None and re.search(when.model, model) is not None))
        and all(any(word in traits for word in choice.split("|")) for choice in when.traits)
        and (not when.in_log or any(signature in in_log for signature in when.in_log))
    )


def advisory_findings(
    subject: Subject,
    gpus: Sequence[Gpu],
    catalog: Catalog,
    in_log: Collection[str] = (),
    traits: Collection[str] = (),
) -> Iterator[Finding]:
    versions = subject.versions
    for advisory in catalog.advisories:
        when = advisory.when
        if (
            packages_match(when, versions)
            and gpus_match(when, gpus)
            and command_matches(when, subject.serve_args, subject.model, in_log, traits)
        ):
            named = " with ".join(f"{name} {versions[name]}" for name in when.packages)
            yield Finding(
                advisory.code,
                advisory.severity,
                f"{named}{': ' if named else ''}{advisory.reason} ({advisory.source}; {advisory.confidence})",
                advisory.remedy,
                _culprit(advisory),
                advisory=advisory.id,
            )


def _culprit(advisory: Advisory) -> str | None:
    pinned = parse_all((*advisory.fix.overrides, *advisory.fix.constraints))
    return pinned[0].name if pinned else next(iter(advisory.when.packages), None)
