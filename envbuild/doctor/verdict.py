"""From the rules' findings and the log's lines to one ranked list, with a cure for each error."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from envbuild.doctor import crash
from envbuild.doctor.account.unjudged import not_judged
from envbuild.doctor.advice.advise import advise, placed
from envbuild.doctor.case import Advised, Case
from envbuild.doctor.culprits import culprit_findings
from envbuild.doctor.cures import cure_of_rule
from envbuild.doctor.evidence import Log, bears_out, holding, rank
from envbuild.doctor.judging import doubtful_among, log_advisories
from envbuild.doctor.nearest import with_nearest_release
from envbuild.findings import Finding, errors
from envbuild.logs.failure import Weight
from envbuild.logs.signatures import Match

_ONLY_NVIDIAS = ("no-kernel", "driver-too-old", "cuda-mix", "cpu-only-torch")
_SAY_LITTLE = ("options-refused", "bad-arguments")


class Verdict(Struct, frozen=True):
    """`in_log` are the codes of the errors that the log shows."""

    findings: tuple[Finding, ...]
    evidence: tuple[Match, ...]
    errors: tuple[Advised, ...]
    in_log: frozenset[str]


def weigh(case: Case, judged: Sequence[Finding], log: Log, in_files: Sequence[Advised] = ()) -> Verdict:
    """`judged` are the rules' findings for all drivers, and `in_files` those of a deployment file."""
    matches = [match for match in log.matches if _is_for_this_vendor(match, case)]
    judged = [*judged, *(finding for match in matches for finding in culprit_findings(match, case))]
    judged += log_advisories(case, judged, matches)
    held = holding(judged, matches, case.environment.branch)

    own = crash.about_the_failure(replace(log, matches=matches), case.catalog)
    is_explained = any(_explains(match, held) for match in own)
    known = None if is_explained else crash.known_exception(log, case.catalog)
    hints = [known] if known and known.finding.code == "unexplained" else []
    named = None if is_explained else _named_cure(log, case, None if hints else known, own)
    if known and not hints and not named and _is_for_this_vendor(known, case):
        matches, is_explained = [*matches, known], True

    advised = [advise(match, case) for match in matches]
    if named and log.failure:
        matches, is_explained = (
            [*matches, Match(crash.NAMED_CURE, named.finding, "", log.failure.number)],
            True,
        )
        advised.append(named)
    matches = [replace(match, finding=each.finding) for match, each in zip(matches, advised, strict=True)]
    cures = {each.finding: each for each in (*in_files, *advised)}
    said = {each.without for each in advised if each.without}
    held += [each.finding for each in in_files if each.without not in said]
    ranked = rank(held, matches, doubtful_among(held, case, log, is_explained), log.replies)
    ranked = [finding if finding in cures else with_nearest_release(finding, case) for finding in ranked]

    last = None
    if not is_explained and not _is_accounted_for(case, ranked, matches):
        own_ids = {match.signature.id for match in own if match.signature.kind == "symptom"}
        symptoms = [match for match in matches if match.signature.id in own_ids]
        last = crash.unexplained(log, [*symptoms, *hints], case)
        if not (last and last.fatal) and (log.remainder.unread or not last):
            last = not_judged(log, case)
        last = last and _after_a_fallback(last, matches, log)
    evidence = [*matches, last] if last else matches
    at = len(errors(ranked))
    if case.environment.vendor:
        ranked.insert(at, _other_vendor(case.environment.vendor, last, has_failed=bool(at)))
    elif last:
        ranked.insert(at, last.finding)

    return Verdict(
        findings=tuple(ranked),
        evidence=tuple(replace(match, number=log.line_in_report(match.number)) for match in evidence),
        errors=tuple(cures.get(each) or Advised(each, cure_of_rule(each, case)) for each in errors(ranked)),
        in_log=frozenset(match.finding.code for match in matches if match.fatal),
    )


def _after_a_fallback(last: Match, matches: Sequence[Match], log: Log) -> Match:
    """Healthy servers fall back too, so that is a lead and no cause."""
    fallback = next((match for match in matches if match.fallback), None)
    if not (fallback and last.fatal):
        return last
    message = f"{last.finding.message} It may follow from line {log.line_in_report(fallback.number)}."
    remedy = f"{fallback.finding.message} {fallback.finding.remedy} Otherwise: {last.finding.remedy}"
    return replace(last, finding=replace(last.finding, message=message, remedy=remedy))


def without_unexplained(verdict: Verdict) -> Verdict:
    return replace(
        verdict,
        findings=tuple(finding for finding in verdict.findings if finding.code != "unexplained"),
        errors=tuple(error for error in verdict.errors if error.finding.code != "unexplained"),
    )


def _named_cure(log: Log, case: Case, known: Match | None, own: Sequence[Match]) -> Advised | None:
    """A signature that knows more goes first. What an engine suggests after a kernel's fault is no cause."""
    if known and known.signature.id not in _SAY_LITTLE:
        return None
    has_symptom = any(m.signature.kind == "symptom" and m.signature.id != "fatal-line" for m in own)
    is_consequence = log.failure is not None and log.failure.weight is Weight.CONSEQUENCE
    named = crash.own_cure(log, case, only_limits=has_symptom or is_consequence)
    return named and placed(named, crash.NAMED_CURE.fault)


def _explains(match: Match, held: Sequence[Finding]) -> bool:
    is_cause = match.signature.kind == "cause"
    return match.fatal and (is_cause or any(bears_out(match, finding) for finding in held))


def _is_accounted_for(case: Case, ranked: Sequence[Finding], matches: Sequence[Match]) -> bool:
    """A line without a traceback is put down to any cause in the log, and a bare "it died" to any error."""
    weight = case.failure.weight if case.failure and not case.failure.survived else None
    if weight is Weight.TRACEBACK:
        return False
    if any(match.fatal and match.signature.kind == "cause" for match in matches):
        return True
    says_more = any(m.signature.kind == "symptom" and m.signature.id != "fatal-line" for m in matches)
    is_bare = weight is None or weight >= Weight.CONSEQUENCE
    return is_bare and not says_more and bool(errors(ranked))


def _is_for_this_vendor(match: Match, case: Case) -> bool:
    finding = match.finding
    is_nvidias = (
        finding.code in _ONLY_NVIDIAS or "nvidia" in finding.remedy.lower() or "sm_" in finding.message
    )
    return not (case.environment.vendor and is_nvidias)


def _other_vendor(vendor: str, unexplained: Match | None, has_failed: bool) -> Finding:
    """It stands for an unexplained failure too, whose cause may well be in what was not judged."""
    message = (
        f"The accelerator is {vendor}'s. envbuild reads only NVIDIA's device code, so no binary was judged."
    )
    if unexplained:
        message += f" {unexplained.finding.message}"
        has_failed |= unexplained.fatal
    remedy = f"Use the engine's own build for {vendor}'s hardware, and check that it lists this card."
    return Finding("unsupported-vendor", "error" if has_failed else "warning", message, remedy)
