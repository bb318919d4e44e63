"""Tests that start RDMA programs, here those of Debian's ibverbs-utils and rdmacm-utils.

pytest test_programs.py
pytest test_programs.py --rdma-seeds 3
"""

import subprocess
import time

import pytest

from softverbs import Fabric

PING = ["rping", "-a", "127.0.0.1", "-C", "10", "-V"]


def start_server(rdma: Fabric) -> subprocess.Popen[str]:
    """rdma_cm's ports belong to the fabric, so tests can use the same one at the same time."""
    server = rdma.popen([*PING, "-s"], stderr=subprocess.PIPE, text=True)
    while not any(process["listeners"] for process in rdma.status()["processes"]):
        assert server.poll() is None
        time.sleep(0.01)
    return server


def test_a_client_reaches_its_server(rdma: Fabric) -> None:
    start_server(rdma)
    client = rdma.run([*PING, "-c", "-v"], capture_output=True, text=True, timeout=60, check=True)
    assert client.stdout.count("ping data: ") == 10


@pytest.mark.rdma(adapter="mlx5", link="ethernet", devices=2)
def test_the_clusters_adapters_are_there(rdma: Fabric) -> None:
    output = rdma.run(["ibv_devinfo"], capture_output=True, text=True, check=True).stdout
    assert "mlx5_0" in output and "mlx5_1" in output and "Ethernet" in output


@pytest.mark.rdma(chaos=True, strict=True)
def test_it_works_on_an_adapter_that_reorders(rdma: Fabric) -> None:
    start_server(rdma)
    rdma.run([*PING, "-c"], timeout=60, check=True)


def test_the_server_reports_a_failed_read(rdma: Fabric) -> None:
    """If the rule never fired, this would fail whatever it asserts."""
    server = start_server(rdma)
    rdma.add_fault(f"error,op=read,nth=3,status=RETRY_EXC_ERR,process={server.pid}")
    rdma.popen([*PING, "-c"])
    assert "cq completion failed status 12" in server.communicate(timeout=60)[1]


def test_a_port_goes_down_and_comes_back(rdma: Fabric) -> None:
    rdma.add_fault("port-down")
    assert b"PORT_DOWN" in subprocess.check_output(["ibv_devinfo"], env=rdma.env)
    rdma.remove_fault("port-down")
    assert b"PORT_ACTIVE" in subprocess.check_output(["ibv_devinfo"], env=rdma.env)
