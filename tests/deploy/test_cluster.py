"""The Job and the Deployment on Kubernetes' real API server, controllers and scheduler."""

import json
import subprocess

import pytest

from envbuild import api
from envbuild.catalog.catalog import load_catalog
from envbuild.deploy.job import Candidate, steps_for, write_job
from envbuild.deploy.pods import Cluster
from envbuild.stack.store import find_stack
from envbuild.verify.options import VerifyOptions
from tests.support.cluster import control_plane, eventually
from tests.support.demo_matrix import IMAGE_ID, NEW, OLD, write_matrix
from tests.support.deploy import REFERENCE

pytestmark = [pytest.mark.tools, pytest.mark.xdist_group("cluster")]

DRIVER, FORMER_DRIVER = "nvidia.com/cuda.driver-version.major", "nvidia.com/cuda.driver.major"
# The nodes that must be passed over are the larger ones, which the scheduler would otherwise prefer.
GPU_NODES = {
    "a100": ("8.0", FORMER_DRIVER, 580, "amd64", 32),
    "a100-old-driver": ("8.0", DRIVER, 570, "amd64", 512),
    "a100-arm": ("8.0", DRIVER, 595, "arm64", 512),
    "a10": ("8.6", DRIVER, 595, "amd64", 512),
    "rtx5090": ("12.0", DRIVER, 595, "amd64", 32),
    "rtx5090-old-driver": ("12.0", DRIVER, 590, "amd64", 512),
    "v100-driver-too-new": ("7.0", DRIVER, 590, "amd64", 512),
}
QUOTA = {
    "requests.cpu": "100",
    "requests.memory": "1Ti",
    "limits.cpu": "200",
    "limits.memory": "1Ti",
    "requests.nvidia.com/gpu": "16",
}


def add_node(cluster, name, labels, cpus, gpus=0):
    room = {"cpu": str(cpus), "memory": f"{cpus * 8}Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
    taints = [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}] if gpus else []
    cluster.create(
        "Node", name, labels, spec={"taints": taints}, status={"capacity": room, "allocatable": room}
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as running:
        policy = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        running.create("Namespace", "ml", policy)
        running.create("ResourceQuota", "team", spec={"hard": QUOTA})
        for name, (capability, label, driver, cpu, cpus) in GPU_NODES.items():
            major, minor = capability.split(".")
            labels = {"nvidia.com/gpu.compute.major": major, "nvidia.com/gpu.compute.minor": minor}
            add_node(running, name, labels | {label: str(driver), "kubernetes.io/arch": cpu}, cpus, gpus=4)
        for name in ("cpu-1", "cpu-2"):
            add_node(running, name, {"kubernetes.io/arch": "amd64"}, cpus=3)
        eventually(
            lambda: running.must("get", "quota/team", "-o=jsonpath={.status.used}").stdout, "the quota"
        )
        yield running


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_matrix(tmp_path_factory.mktemp("demo")).parent


def job_file(root, arch, **options):
    record, candidate = find_stack(NEW, root).record, Candidate(REFERENCE, IMAGE_ID, None, False, ())
    return write_job(record, arch, candidate, VerifyOptions(**options), Cluster(), root, load_catalog())


def placed_pod(cluster, path, selector):
    """The pod that applying the file leads to, once the scheduler has had its say."""
    assert cluster.must("apply", "-f", path).stderr == ""

    def judged():
        return [pod for pod in cluster.pods("-l", selector) if pod["status"].get("conditions")]

    return eventually(judged, f"a pod of {path.name}")[0]


def node_of_job(cluster, path):
    return placed_pod(cluster, path, f"job-name={path.stem}")["spec"].get("nodeName")


def test_the_namespace_refuses_a_careless_pod(cluster, root):
    careless = cluster.kubectl("run", "careless", f"--image={REFERENCE}")
    assert "violates PodSecurity" in careless.stderr
    path = job_file(root, "sm_80", timeout=1)
    job = json.JSONDecoder().raw_decode(
        cluster.must("create", "-f", path, "--dry-run=client", "-o=json").stdout
    )[0]
    spec = job["spec"]["template"]["spec"]
    del spec["containers"][0]["resources"]
    with pytest.raises(AssertionError, match="failed quota"):
        cluster.create("Pod", "unsized", spec=spec)


@pytest.mark.parametrize(("arch", "node"), [("sm_80", "a100"), ("sm_120", "rtx5090")])
def test_a_job_lands_on_its_gpu_and_driver(cluster, root, arch, node):
    assert node_of_job(cluster, job_file(root, arch)) == node


def test_rehearsals_spread_over_the_nodes_with_no_gpu(cluster, root):
    paths = [job_file(root, arch, require="rehearsed") for arch in ("sm_80", "sm_120")]
    assert {node_of_job(cluster, path) for path in paths} == {"cpu-1", "cpu-2"}


@pytest.mark.parametrize(
    ("stack", "gpu", "node"), [(NEW, "A100", "a100"), (NEW, "sm_120", "rtx5090"), (OLD, "V100", None)]
)
def test_a_deployment_lands_there_too_or_waits(cluster, root, stack, gpu, node):
    words = ["y", "1e3", "0o7", "null"]
    options = {"image": REFERENCE, "gpus": [gpu], "name": f"on-{node or 'none'}", "serve_args": words}
    [path] = api.export(stack, format="kubernetes", out=root, **options).files
    pod = placed_pod(cluster, path, f"app.kubernetes.io/instance={options['name']}")
    assert (pod["spec"].get("nodeName"), pod["spec"]["containers"][0]["args"][-4:]) == (node, words)


READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


@pytest.mark.parametrize(
    ("timeout", "status"), [(11, READY), (12, {"phase": "Failed"}), (13, {"phase": "Succeeded"})]
)
def test_the_printed_steps_wait_until_there_is_a_log(cluster, root, timeout, status):
    path = job_file(root, "sm_120", timeout=timeout)
    name = placed_pod(cluster, path, f"job-name={path.stem}")["metadata"]["name"]
    loop = steps_for(path, root)[1]
    with subprocess.Popen(
        ["bash", "-c", f"sleep() {{ echo waiting; read || true; }}; {loop}"],
        env=cluster.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as waiting:
        try:
            assert waiting.stdout.readline() == "waiting\n"
            cluster.must("patch", "pod", name, "--subresource=status", "-p", json.dumps({"status": status}))
            waiting.communicate(timeout=120)
        finally:
            waiting.kill()
    assert waiting.returncode == 0
