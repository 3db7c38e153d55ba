"""The report's own set-up on the simulated GPU: from stored or shipped trials or, with --try, for real."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from envbuild.doctor.advice.settings import broken_limit, named_cure
from envbuild.doctor.case import Advised, Case
from envbuild.doctor.evidence import Log, messages
from envbuild.doctor.flags import flag_tables, plain
from envbuild.doctor.make_line import MakeLine
from envbuild.doctor.model import serving_gpus
from envbuild.doctor.prescription import Prescription
from envbuild.doctor.shipped import Tried, is_the_same_stop, shipped_starts
from envbuild.errors import InputError, Refusal, SurroundingsError
from envbuild.findings import Finding, Severity, min_driver
from envbuild.make.models.plan import ModelJudge
from envbuild.make.options import MakeOptions
from envbuild.progress import Progress
from envbuild.service.judge import judge_launch
from envbuild.service.launch import Launch
from envbuild.service.own import OwnSetup
from envbuild.service.plan import plan_launch
from envbuild.service.service import Service
from envbuild.stack.record import Record
from envbuild.trial.result import Trial
from envbuild.trial.settle import Ask, settle

_PLAIN_VALUE = re.compile(r"\d{1,12}(?:\.\d{1,6})?[kKmM]?|[A-Za-z][\w-]{0,60}", re.ASCII)
_NOT_PASSED = re.compile(
    r"--(?:model(?:-path)?$|api-key|hf-token|ssl|config$|load-format|download-dir|trust|tokenizer$)"
    r"|.*(?:plugin|middleware|-cls$|-path$|-file$)"
)
"""A report is only data, so what could run its code, or names its files or secrets, is left out."""
_OURS = ("host", "port", "served_name", "revision", "trust")


class Trialled(Struct, frozen=True):
    tried: tuple[Tried, ...] = ()
    findings: tuple[Finding, ...] = ()
    unknown: tuple[str, ...] = ()

    def accounts_for(self, log: Log) -> bool:
        """Whether a stop is the report's failure, or the report only says that the engine died."""
        is_shown = any(is_the_same_stop(each.trial, messages(log)) for each in self.tried)
        return any(stop.severity == "error" for stop in self.findings) and (
            is_shown or not log.names_its_failure
        )

    @property
    def is_cured(self) -> bool:
        """Whether the engine stopped as reported, and started in the end."""
        results = [each.trial.result for each in self.tried]
        return results[:1] == ["failed"] and results[-1] == "started"

    @property
    def refutes_a_remedy(self) -> bool:
        """Whether it also stopped with the flags that were first prescribed."""
        return any(each.of == "prescription" and each.trial.result == "failed" for each in self.tried)


def check_can_try(case: Case) -> None:
    needs = {
        "the model's config (pass --model)": case.model,
        "one kind of GPU (pass --gpu)": len(case.environment.gpus) == 1,
        "the engine's version (add the output of `pip list`)": case.engine_version,
    }
    if missing := [what for what, given in needs.items() if not given]:
        raise InputError("usage", f"--try needs {' and '.join(missing)}.")


def try_report(
    line: MakeLine, errors: Sequence[Advised], log: Log, options: MakeOptions, progress: Progress
) -> Trialled:
    """Starts the set-up as reported, then with the remedies' flags, then with what `make` would offer."""
    case, engine = line.case, line.case.engine
    if not ((case.model or line.model) and engine and case.engine_version and case.environment.gpus):
        return Trialled()
    try:
        record = line.of_release(engine, case.engine_version, options, progress)
    except (Refusal, InputError, SurroundingsError) as error:
        why = error.message.partition("\n")[0]
        return Trialled(
            unknown=(f"trial: there is no stack of that release to try. {why}",) * options.try_model
        )
    own = _of_this_model(record, line, errors, log, ModelJudge(case.catalog, options, line.out, progress))
    return own if own.tried else _as_shipped(shipped_starts(record, line), errors, log, case)


def _of_this_model(
    record: Record, line: MakeLine, errors: Sequence[Advised], log: Log, judge: ModelJudge
) -> Trialled:
    case = line.case
    if case.model is None or len(case.environment.gpus) > 1:
        return Trialled()
    gpu = replace(serving_gpus(case)[0], count=case.parallel_size or 1)
    planned = plan_launch(Service.of(case.model, gpu, OwnSetup()), record, judge.cases)
    ask = judge.asking(case.environment.branch or min_driver(judge_launch(planned, judge.cases).findings))
    flags, left_out = _passable(case)
    env = {name: value for name, value in planned.env.items() if log.mentions(name)}
    reported = replace(planned, chosen=_words(flags), env=env, gpus=gpu.count or 1)
    first = ask(reported)
    if first is None:
        return _as_planned(planned, ask, judge, log.has_failed)
    tried = [Tried("report", reported.chosen, first, env)]
    changed = _changed(reported, errors)
    if first.result == "failed" or changed.chosen != reported.chosen:
        cures = _cure(changed, planned, ask, judge, case)
        tried += (each for each in cures if each.setup != tried[0].setup)
    unknown = [f"trial: it ran without {', '.join(left_out)}."] * bool(left_out)
    if first.result == "inconclusive":
        unknown.append(f"trial: the report's set-up was not judged: {first.detail}")
    elif first.result == "started" and log.has_failed:
        unknown.append(
            "trial: the set-up starts here, so the cause lies in what a trial lacks or never reaches."
        )
    stops = (_stop(first, tried[-1], "error"),) if first.result == "failed" else ()
    return Trialled(tuple(tried), stops, tuple(unknown))


def _as_planned(planned: Launch, ask: Ask, judge: ModelJudge, has_failed: bool) -> Trialled:
    """The same model, card and release may have been tried with `make`'s flags."""
    settled = settle(planned, ask, judge.cases)
    if settled.trial is None:
        return Trialled()
    last = Tried("prescription", settled.launch.chosen, settled.trial, settled.launch.env)
    if settled.trial.result != "failed":
        return Trialled((last,))
    return Trialled((last,), (_stop(settled.trial, last, "error" if has_failed else "warning"),))


def _as_shipped(starts: Sequence[Tried], errors: Sequence[Advised], log: Log, case: Case) -> Trialled:
    """A like model's stop is an error only if the report shows it, or shows a death and no other cause."""
    if not starts:
        return Trialled()
    flags, last = _passable(case)[0], starts[-1]
    given = [
        start
        for start in starts
        if _by_flag(start.serve_args).items() <= flags.items() and all(map(log.mentions, start.env))
    ]
    shown = [
        start
        for start in starts
        if start.trial.result == "failed" and is_the_same_stop(start.trial, messages(log))
    ]
    first = shown[0] if shown else max(given, key=lambda s: len(s.serve_args) + len(s.env), default=last)
    if first.trial.result != "failed":
        unknown = f"trial: the shipped one, of {first.trial.model}, says nothing of sizes or of your flags."
        return Trialled((first,), unknown=(unknown,))
    has_cause = log.names_its_failure or any(error.finding.code != "unexplained" for error in errors)
    is_bare = log.has_failed and not has_cause and not any(m.signature.in_prose for m in log.matches)
    stop = _stop(first.trial, last, "error" if shown or is_bare else "warning")
    stop = replace(stop, message=f"In a shipped trial of {first.trial.model}, {stop.message}")
    tried = (replace(first, of="report"), *([last] if last is not first else []))
    return Trialled(tried, (stop,))


def _cure(changed: Launch, planned: Launch, ask: Ask, judge: ModelJudge, case: Case) -> list[Tried]:
    """Each further start. Where no offer helps, the engine's sentence may, and then what `make` adds."""
    starts: dict[str, Tried] = {}

    def noting(launch: Launch) -> Trial | None:
        if trial := ask(launch):
            start = Tried("prescription", launch.chosen, trial, launch.env)
            starts[start.setup] = start
        return trial

    settled = settle(changed, noting, judge.cases)
    if settled.trial and settled.trial.result == "failed":
        sentence = settled.trial.detail or ""
        if named := broken_limit(sentence, case) or named_cure(sentence, case):
            settled = settle(_changed(settled.launch, [named]), noting, judge.cases)
    if settled.trial and settled.trial.result == "failed":
        flags = _by_flag(settled.launch.chosen) | _by_flag(planned.without_parsers().chosen)
        settle(replace(settled.launch, chosen=_words(flags), env=planned.env), noting, judge.cases)
    return list(starts.values())


def _stop(trial: Trial, last: Tried, severity: Severity) -> Finding:
    message = f"{trial.stack} stopped on {trial.place}: {trial.detail}"
    if last.trial.result == "started":
        remedy = f"It starts with {last.setup}."
    else:
        remedy = (
            "No flag that envbuild knows of avoids it. `envbuild make --try` looks for a release that starts."
        )
    return Finding("model-fails", severity, message, remedy)


def _by_flag(words: Sequence[str]) -> dict[str, list[str]]:
    flags: dict[str, list[str]] = {}
    values: list[str] = []
    for word in words:
        if re.match(r"--?[A-Za-z]", word):
            values = flags[word] = []
        else:
            values.append(word)
    return flags


def _words(flags: dict[str, list[str]]) -> tuple[str, ...]:
    return tuple(word for flag, values in flags.items() for word in (flag, *values))


def _passable(case: Case) -> tuple[dict[str, list[str]], list[str]]:
    """The report's flags that some release has and whose values are plain, and the names of the others."""
    tables, options = flag_tables(case), case.options
    passed, left_out = {}, []
    for written, values in _by_flag(case.environment.serve_args).items():
        row = next((row for row in options.rows if options.is_in(row.role, [written])), None)
        flag = row.flag if row else plain(written)
        is_known = bool(row) or any(flags.releases_with(flag) for flags in tables)
        if row and row.role in _OURS:
            continue
        is_plain = "." not in written and all(map(_PLAIN_VALUE.fullmatch, values))
        if is_known and is_plain and not _NOT_PASSED.match(flag):
            passed[flag] = values
        elif not flag.startswith("--model"):
            left_out.append(flag if is_known else "an unknown flag")
    return passed, list(dict.fromkeys(left_out))


def _changed(launch: Launch, errors: Sequence[Advised]) -> Launch:
    flags = _by_flag(launch.chosen)
    for error in errors:
        flags = {flag: values for flag, values in flags.items() if flag not in error.without}
        flags |= _by_flag(error.serve_args)
    size = launch.options.value_in("split", _words(flags)) or ""
    gpus = int(size) if size.isdecimal() and int(size) else launch.gpus
    return replace(launch, chosen=_words(flags), gpus=gpus)


def try_prescription(
    prescription: Prescription, line: MakeLine, options: MakeOptions, progress: Progress
) -> tuple[Prescription, Trialled]:
    """Runs the prescribed command as `make --try`, which moves on to a release that starts."""
    if prescription.command is None:
        return prescription, Trialled()
    if prescription.stack is None or line.case.engine is None:
        unknown = "trial: the prescription was not tried, as it has to be resolved. Add --try to its command."
        return prescription, Trialled(unknown=(unknown,))
    try:
        outcome = line.made(line.case.engine, prescription.engine_range, options, progress)
    except Refusal:
        return Prescription("No stack is offered: the engine stopped on each that was tried."), Trialled()
    tried = tuple(
        Tried("prescription", plan.launch.chosen, plan.trial, plan.launch.env)
        for plan in outcome.models
        if plan.trial
    )
    name = outcome.stack.record.name
    explanation = prescription.explanation if name == prescription.stack else f"A sound stack, {name}:"
    made = replace(prescription, explanation=explanation, command=f"{prescription.command} --try", stack=name)
    return made, Trialled(tried)
