"""A Deployment and its Service."""

from __future__ import annotations

from envbuild.deploy.deployment import Deployment, Rendered
from envbuild.deploy.pods import Document, pod, to_yaml
from envbuild.errors import InputError
from envbuild.stack.recipe import HF_HOME, USER, image_spec

_SECONDS_TO_PULL = 1800
_PROBE_SECONDS = 10
_SECONDS_TO_FINISH_REQUESTS = 120


def _literal(text: str) -> str:
    """The kubelet expands $(NAME) in arguments and variables, and makes $ of $$."""
    return text.replace("$", "$$")


def _container(service: Deployment) -> Document:
    runtime, health = service.launch.record.runtime, image_spec(service.launch.record).health_check
    probe = {
        "httpGet": {"path": runtime.health, "port": "http"},
        "periodSeconds": _PROBE_SECONDS,
        "timeoutSeconds": health.timeout_seconds,
    }
    container: Document = {
        "name": "server",
        "image": service.image.reference,
        "args": [_literal(word) for word in service.launch.image_arguments()],
        "ports": [{"name": "http", "containerPort": runtime.port}],
        "startupProbe": {**probe, "failureThreshold": health.start_seconds // _PROBE_SECONDS},
        "readinessProbe": {**probe, "failureThreshold": 3},
        # A busy server leaves the Service well before it is restarted.
        "livenessProbe": {**probe, "failureThreshold": 12},
    }
    if service.launch.env:
        container["env"] = [
            {"name": name, "value": _literal(value)} for name, value in service.launch.env.items()
        ]
    return container


def _pod(service: Deployment) -> Document:
    """Only the hub's cache is a volume. One over the home folder would hide what a warm image compiled."""
    claim = service.cluster.cache_claim
    cache: Document = {"persistentVolumeClaim": {"claimName": claim}} if claim else {"emptyDir": {}}
    launch, volumes = service.launch, {"cache": (HF_HOME, cache)}
    spec = pod(
        launch.record,
        launch.arch,
        _container(service),
        volumes,
        service.cluster,
        launch.gpus,
        service.min_driver,
    )
    if claim:
        spec["securityContext"] |= {"fsGroup": USER.gid, "fsGroupChangePolicy": "OnRootMismatch"}
    return {**spec, "terminationGracePeriodSeconds": _SECONDS_TO_FINISH_REQUESTS}


def render(service: Deployment) -> Rendered:
    record = service.launch.record
    if service.image.local:
        raise InputError(
            "no-image",
            "A cluster cannot pull from this machine's Docker. Publish the image, or pass --image REF.",
        )
    selector = {"app.kubernetes.io/name": record.engine, "app.kubernetes.io/instance": service.name}
    labels = {**selector, "io.envbuild.gpu": str(service.launch.arch)}
    metadata = {"name": service.name, "labels": labels, "annotations": {"io.envbuild.stack": record.name}}
    # No `replicas`: the default is one, and applying an upgrade then leaves a scaled Deployment as it is.
    deployment = {
        "selector": {"matchLabels": selector},
        # A further pod would wait for ever on a cluster with no GPU to spare.
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        "progressDeadlineSeconds": image_spec(record).health_check.start_seconds + _SECONDS_TO_PULL,
        "template": {"metadata": {"labels": labels}, "spec": _pod(service)},
    }
    ports = [{"name": "http", "port": service.port, "targetPort": "http"}]
    documents = [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata,
            "spec": {"selector": selector, "ports": ports},
        },
    ]
    commands = ("kubectl apply -f {file}", f"kubectl rollout status deployment/{service.name}")
    return Rendered(to_yaml(documents), commands)
