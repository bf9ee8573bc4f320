"""Starting Ray, and dividing its GPUs among workers."""

import sys
from pathlib import Path

import pytest
from helpers import find_non_loopback_addresses

from refgame.experiments.cluster import compute_gpu_fraction, start_ray
from refgame.games import InputError

pytestmark = [pytest.mark.slow, pytest.mark.ray]


@pytest.fixture(autouse=True)
def _start_ray():
    start_ray()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ray_listens_on_loopback_only():
    assert find_non_loopback_addresses() == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_dashboard_has_the_bootstrap_config_that_disables_the_cloud_metadata_query():
    import psutil  # Ray vendors it

    processes = [child for child in psutil.Process().children(recursive=True) if child.status() != "zombie"]
    [dashboard] = [process for process in processes if "dashboard.py" in " ".join(process.cmdline()[:3])]
    home_directory = Path(dashboard.environ()["HOME"])
    assert (home_directory / "ray_bootstrap_config.yaml").read_text() == "{}"


def test_gpu_that_torch_cannot_use_is_not_requested(monkeypatch):
    monkeypatch.setattr("ray.cluster_resources", lambda: {"CPU": 2, "GPU": 1})
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert compute_gpu_fraction("auto", 2, None) == 0
    with pytest.raises(InputError, match="device=cuda"):
        compute_gpu_fraction("cuda", 2, None)


def test_start_fails_if_ray_lacks_the_private_loopback_constant(monkeypatch):
    monkeypatch.delattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER")
    with pytest.raises(InputError, match="version of Ray.*loopback"):
        start_ray()
