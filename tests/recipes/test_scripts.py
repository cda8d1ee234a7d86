"""What the scripts refuse, and what the manifests must agree on. No cluster is started."""

import shutil
import subprocess
import sys

import pytest
import yaml
from dask.utils import parse_bytes

from tests.clusters import ROOT
from tests.recipes.hosts import RECIPES

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sys.platform != "linux" or not shutil.which("openssl"), reason="needs Linux and openssl"
    ),
]
ADDRESS = "tls://127.0.0.1:1"


def run(script, *arguments):
    return subprocess.run([script, *arguments], capture_output=True, text=True, timeout=60)


@pytest.fixture
def certificates(tmp_path):
    directory = tmp_path / "it's $a directory"
    run(RECIPES / "make-certificates.sh", directory).check_returncode()
    return directory


def test_certificates_are_private_and_the_authoritys_key_is_gone(certificates):
    modes = {file.name: file.stat().st_mode & 0o777 for file in certificates.iterdir()}
    assert modes == {"ca.crt": 0o600, "tls.crt": 0o600, "tls.key": 0o600}


def test_certificates_are_never_overwritten(certificates):
    before = {file: file.read_bytes() for file in certificates.iterdir()}
    again = run(RECIPES / "make-certificates.sh", certificates)
    assert again.returncode == 1
    assert "Name a new directory" in again.stderr
    assert {file: file.read_bytes() for file in certificates.iterdir()} == before


def test_a_driver_gets_the_address_and_the_key_in_any_directory(certificates):
    command = 'cd /; cat "$DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY"; echo $DASK_SCHEDULER_ADDRESS'
    driver = run(RECIPES / "node.sh", "driver", certificates, ADDRESS, "sh", "-c", command)
    assert driver.stdout == f"{(certificates / 'tls.key').read_text()}{ADDRESS}\n"


@pytest.mark.parametrize(
    ("role", "address", "complaint"),
    [
        ("scheduler", "tcp://127.0.0.1:1", "must start with tls://"),
        ("worker", "127.0.0.1:1", "must start with tls://"),
        ("driver", ADDRESS, "usage"),
        ("client", ADDRESS, "usage"),
    ],
)
def test_a_node_refuses_bad_arguments(certificates, role, address, complaint):
    node = run(RECIPES / "node.sh", role, certificates, address)
    assert node.returncode == 2
    assert complaint in node.stderr


def test_a_node_does_not_start_without_its_key_or_its_settings(certificates, tmp_path):
    alone = shutil.copy(RECIPES / "node.sh", tmp_path)
    assert "dask.yaml. Copy it" in run(alone, "scheduler", certificates, ADDRESS).stderr
    (certificates / "tls.key").unlink()
    assert "tls.key. Copy" in run(RECIPES / "node.sh", "scheduler", certificates, ADDRESS).stderr


def test_the_image_copies_only_files_that_reach_the_builder():
    lines = [line.split() for line in (RECIPES / "Dockerfile").read_text().splitlines()]
    copied = {source for words in lines if words[:1] == ["COPY"] for source in words[1:-1]}
    rules = (RECIPES / "Dockerfile.dockerignore").read_text().splitlines()
    assert copied == {rule[1:] for rule in rules if rule.startswith("!")}
    assert all((ROOT / source).exists() for source in copied)


def test_the_image_has_the_openmp_library_that_lightgbm_loads():
    as_root = (RECIPES / "Dockerfile").read_text().partition("\nUSER ")[0].splitlines()
    assert any("libgomp1" in line.split() for line in as_root if "apt-get install" in line)


def test_compose_publishes_no_port():
    services = yaml.safe_load((RECIPES / "compose/compose.yaml").read_text())["services"]
    assert services["scheduler"]["command"][:2] == ["/opt/dcv/node.sh", "scheduler"]
    assert not any({"ports", "network_mode"} & set(service) for service in services.values())


def test_kubernetes_offers_one_tls_port_inside_the_cluster():
    job = yaml.safe_load((RECIPES / "kubernetes/job.yaml").read_text())
    scheduler = job["spec"]["cluster"]["spec"]["scheduler"]
    (port,), (container,) = scheduler["service"]["ports"], scheduler["spec"]["containers"]
    assert scheduler["service"]["type"] == "ClusterIP"
    assert container["command"][0] == "/opt/dcv/node.sh"
    assert container["command"][-1] == f"tls://$(POD_IP):{port['port']}"


def test_a_kubernetes_worker_has_room_beside_an_isolated_fit():
    job = yaml.safe_load((RECIPES / "kubernetes/job.yaml").read_text())
    (worker,) = job["spec"]["cluster"]["spec"]["worker"]["spec"]["containers"]
    limit = parse_bytes(worker["args"][worker["args"].index("--memory-limit") + 1])
    assert parse_bytes(worker["resources"]["limits"]["memory"]) >= 2 * limit + 2**30


def test_no_recipe_kills_a_worker_whose_fit_holds_the_gil():
    settings = yaml.safe_load((RECIPES / "dask.yaml").read_text())
    assert settings["distributed"]["scheduler"]["worker-ttl"] is None
