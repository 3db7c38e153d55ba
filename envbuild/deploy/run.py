"""`export` of services: for each model and architecture, a file under exports/ that runs the image."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.engine import Metrics
from envbuild.deploy import apptainer, compose, helm, kubernetes, leader_worker_set
from envbuild.deploy.claim import with_folders_on_claim
from envbuild.deploy.cluster import Cluster
from envbuild.deploy.deployment import Deployment
from envbuild.deploy.limits import HIGHEST_PORT, MOST_REPLICAS, NAME_RULE, SERVICE_NAME
from envbuild.deploy.pods import locator, model_in_pod, smallest_card
from envbuild.errors import InputError
from envbuild.files import write_atomic
from envbuild.findings import Unsound, errors, min_driver, on_driver
from envbuild.hardware.gpus import Gpu
from envbuild.image.chosen import ChosenImage
from envbuild.image.export import Exported, refuse_to_overwrite
from envbuild.models.description import ModelDescription
from envbuild.models.ref import EXAMPLE, ModelRef
from envbuild.models.use import RawUse
from envbuild.rules.models.judge import ModelVerdict
from envbuild.secret import find_secrets, refuse_secrets
from envbuild.service.cases import ModelCases
from envbuild.service.launch import Launch
from envbuild.service.own import OwnSetup
from envbuild.service.plan import plan_launch
from envbuild.service.service import Reading, try_to_read
from envbuild.stack.record import Record, Support
from envbuild.stack.targets import choose_archs
from envbuild.trial.settle import Settled, settle, stored
from envbuild.trial.shipped import Shipped

Format = Literal["compose", "kubernetes", "helm", "apptainer"]

_PLATFORMS = {
    "compose": (compose.render, "compose.yaml"),
    "kubernetes": (kubernetes.render, "kubernetes.yaml"),
    "helm": (helm.render, "values.yaml"),
    "apptainer": (apptainer.render, "sbatch"),
}
_ON_SEVERAL_MACHINES = {"kubernetes": leader_worker_set.render, "apptainer": apptainer.render_for_nodes}
IN_PODS = ("kubernetes", "helm")


class ExportOptions(Struct, frozen=True):
    own: OwnSetup = OwnSetup()
    cluster: Cluster = Cluster()
    name: str | None = None
    port: int | None = None
    replicas: int | None = None
    force: bool = False


class Made(Struct, frozen=True):
    """A service of the fleet file in `folder`, with the flags and variables that `make` recorded for it."""

    model: ModelDescription
    driver: int | None
    folder: Path
    line: tuple[tuple[str, ...], dict[str, str]] | None


class Wish(Struct, frozen=True):
    """A model as the user wrote it, and its cards. With none, those that the image was published for."""

    model: str | None
    gpus: tuple[Gpu, ...] = ()
    names_service: bool = False
    """Whether the service is called after the model, as one of a fleet's models is."""
    use: RawUse = RawUse()
    made: Made | None = None


def check_export(form: Format, wishes: Sequence[Wish], options: ExportOptions) -> None:
    """What is wrong with the options alone, which is quick to find."""
    own, cluster = options.own, options.cluster
    remedy = "Use --env-secret." if form in IN_PODS else "HF_TOKEN is passed on when the service starts."
    for wish in wishes:
        refuse_secrets(find_secrets(own.env, own.serve_args, wish.model), remedy)
    if form not in IN_PODS and (cluster.is_for_pods or options.replicas is not None):
        raise InputError(
            "usage",
            "Claims, Secrets, runtime classes, namespaces, node selectors, tolerations, --rdma and replicas "
            "are for --format kubernetes or helm.",
        )
    if options.replicas is not None and not 0 <= options.replicas <= MOST_REPLICAS:
        raise InputError("usage", f"--replicas takes a number from 0 to {MOST_REPLICAS}.")
    if options.name is not None and not SERVICE_NAME.fullmatch(options.name):
        raise InputError("usage", f"--name takes {NAME_RULE}.")
    if options.port is not None and not 0 < options.port <= HIGHEST_PORT:
        raise InputError("usage", f"--port takes a number from 1 to {HIGHEST_PORT}.")


def export_services(
    record: Record,
    image: ChosenImage,
    form: Format,
    wishes: Sequence[Wish],
    options: ExportOptions,
    out: Path,
    catalog: Catalog,
) -> Exported:
    """Nothing is written unless every service is sound."""
    render, suffix = _PLATFORMS[form]
    cases, notes, rendered = ModelCases(catalog), [], {}
    for wish in wishes:
        for deployment, remarks in _deployments(record, image, form, wish, options, cases, out):
            path = out / "exports" / record.name / f"{deployment.name}.{suffix}"
            if path in rendered:
                raise InputError(
                    "usage", f"Two models would get the name {deployment.name}. Export each with --name."
                )
            spans = deployment.launch.nodes > 1
            # The other formats refuse such a Launch.
            rendered[path] = (_ON_SEVERAL_MACHINES.get(form, render) if spans else render)(deployment)
            notes += [*remarks, *rendered[path].notes]
    if not options.force:
        for path, document in rendered.items():
            refuse_to_overwrite(path, document.text)
    commands = []
    for path, document in rendered.items():
        write_atomic(path, document.text)
        commands += [line.replace("{file}", shlex.quote(str(path))) for line in document.commands]
    return Exported(
        tuple(dict.fromkeys(commands)),
        tuple(dict.fromkeys(notes)),
        files=tuple(rendered),
        image=image.reference,
    )


def _deployments(
    record: Record,
    image: ChosenImage,
    form: Format,
    wish: Wish,
    options: ExportOptions,
    cases: ModelCases,
    out: Path,
) -> Iterator[tuple[Deployment, list[str]]]:
    """One for each architecture, with what the user must know of it."""
    catalog, cluster, made = cases.catalog, options.cluster, wish.made
    is_judged = wish.model is not None and not record.inputs.entrypoint
    reading = _reading(wish, form, cluster, is_judged)
    archs = choose_archs(record, [str(gpu.arch) for gpu in wish.gpus] or list(image.levels), [], catalog.gpus)
    for arch in archs:
        gpu = smallest_card(arch, wish.gpus, cluster, catalog)
        launch = plan_launch(reading.service(gpu, options.own), record, cases)
        branch = made.driver if made else None
        settled = settle(launch, stored(out, branch), cases, Shipped(catalog).asking(branch))
        launch = settled.launch
        verdict = _judged(settled, cases) if is_judged else ModelVerdict((), ())
        driver = max(min_driver(verdict.findings) or 0, record.archs.get(arch, Support()).min_driver or 0)
        notes = [*_of_image(record, image, arch), *_of_model(verdict, driver, reading.why_not)]
        if made and made.line != (launch.flags, launch.env):
            notes.append(f"This is not the line that `envbuild make` last recorded for {options.name}.")
        if wish.model is None and not record.inputs.entrypoint:
            notes.append(f"It serves the example model {EXAMPLE}. --model names yours.")
        name = _name(launch, wish, options, len(archs) > 1)
        metrics = _metrics(launch, catalog)
        if metrics and metrics.flag and form in IN_PODS:
            notes.append(f"{record.engine} has Prometheus metrics only with --serve-arg={metrics.flag}.")
        port, path = options.port or launch.port, metrics.path if metrics and not metrics.flag else None
        deployment = Deployment(name, launch, image, port, cluster, driver, options.replicas, path)
        yield (
            with_folders_on_claim(deployment, made.folder) if made and form in IN_PODS else deployment,
            notes,
        )


def _metrics(launch: Launch, catalog: Catalog) -> Metrics | None:
    """Its `flag` is left only if the Launch lacks that."""
    record = launch.record
    if record.inputs.entrypoint or record.engine not in catalog.engines:
        return None
    entry = next((each for each in catalog.engine(record.engine).metrics if each.holds(record.version)), None)
    return replace(entry, flag=None) if entry and entry.flag in launch.flags else entry


def _reading(wish: Wish, form: Format, cluster: Cluster, is_judged: bool) -> Reading:
    if wish.made:
        return Reading(wish.made.model.ref, wish.made.model.use, wish.made.model)
    model = _model(wish, form, cluster)
    use = wish.use.parse(locator(cluster) if form in IN_PODS else partial(ModelRef.parse, elsewhere=True))
    is_read = is_judged and not cluster.model_claim
    return try_to_read(model, use) if model and is_read else Reading(model or EXAMPLE, use)


def _model(wish: Wish, form: Format, cluster: Cluster) -> ModelRef | None:
    if form in IN_PODS:
        return model_in_pod(wish.model, cluster)
    return None if wish.model is None else ModelRef.parse(wish.model, elsewhere=True)


def _name(launch: Launch, wish: Wish, options: ExportOptions, is_one_of_several: bool) -> str:
    """It outlives an upgrade, so that the new file replaces the running service."""
    if options.name and not is_one_of_several:
        return options.name
    name = options.name or launch.record.engine
    if wish.names_service:
        name += f"-{launch.service.model.name.rpartition('/')[2]}"
    return re.sub(r"[^a-z0-9]+", "-", f"{name[:50]}-{str(launch.arch).replace('_', '')}".lower())


def _judged(settled: Settled, cases: ModelCases) -> ModelVerdict:
    """What `make` would say of the model on this stack. Raises where it would refuse."""
    launch = settled.launch
    record, service = launch.record, launch.service
    if launch.loses_revision:
        raise InputError("bad-model", f"{record.engine} takes no revision. Download it, and name the folder.")
    launch.refuse_unpinned()
    verdict = settled.verdict(cases)
    if grave := errors(on_driver(verdict.findings, None)):
        raise Unsound(
            f"{record.name} cannot serve {service.model.name} on {service.gpu.label}. "
            f"{grave[0].message} {grave[0].remedy} `envbuild make --model` looks for a stack that can.",
            grave,
        )
    launch.refuse_without_consent()
    return verdict


def _of_model(verdict: ModelVerdict, driver: int, why_not_read: str | None) -> Iterator[str]:
    for finding in on_driver(verdict.findings, driver):
        yield f"{finding.message} {finding.remedy}".strip()
    for sentence in verdict.not_judged:
        yield f"Not judged: {sentence}"
    if why_not_read:
        yield f"The model could not be read. {why_not_read}"


def _of_image(record: Record, image: ChosenImage, arch: str) -> Iterator[str]:
    if image.image_id is None:
        yield f"It was not checked that {image.reference} is an image of {record.name}."
    if (level := image.levels.get(arch)) != "served":
        state = f"only `{level}`" if level else "not published"
        yield f"By the catalogue, this image is {state} for {arch}."
    if record.inputs.entrypoint:
        where = f"port {record.runtime.port} and {record.runtime.health}"
        yield f"The image starts your own command. It gets no model, and must answer on {where}."
