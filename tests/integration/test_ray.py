"""Evaluation on Ray workers: determinism, user-defined classes, fault tolerance and memory use."""

import http.server
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from fakes import UnpicklableListener
from helpers import REPOSITORY_ROOT, count_different_episodes, load_episodes, load_results, requires_two_cpus

from refgame.agents import load_listener, load_speaker
from refgame.experiments import RunFolder, play
from refgame.experiments.cluster import restrict_ray_to_loopback
from refgame.experiments.evaluation.batch_scheduler import BatchScheduler
from refgame.experiments.evaluation.blocks import play_block
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.experiments.evaluation.workers import run_blocks_on_workers
from refgame.games import InputError

pytestmark = [pytest.mark.slow, requires_two_cpus]


@pytest.fixture
def plan(colors):
    """A plan with 30 blocks of 50 episodes."""
    speakers = {"s0": load_speaker("s0", colors)}
    listeners = {"l0": load_listener("l0", colors)}
    plan = EvaluationPlan(colors, speakers, listeners, 1500, should_sample=True)
    plan.should_record_episodes = True
    plan.get_max_block_size = lambda device, has_checkpoints: 50
    return plan


@pytest.fixture
def usage_report_stub(monkeypatch):
    """Send Ray's usage report to a local server. `Cluster` posts one even if usage statistics are disabled."""

    class AcceptingHandler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), AcceptingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", f"http://127.0.0.1:{server.server_port}")
        yield
        server.shutdown()


def play_blocks_locally(plan):
    return [play_block(plan, block).records for block in BatchScheduler(plan, plan.device)]


@pytest.mark.ray
def test_worker_count_does_not_change_the_episodes(cli):
    arguments = ["speaker=s1", "listener=l0", "episodes=1000", "decoding=sample"]
    local_directory = cli(*arguments, "workers=0", "out=relative/0")
    worker_directory = cli(*arguments, "workers=2", "out=relative/2")

    # Rounding changes how a few of S1's ties are broken.
    assert count_different_episodes(load_episodes(local_directory), load_episodes(worker_directory)) <= 10
    assert load_results(worker_directory)["judges"] == pytest.approx(load_results(local_directory)["judges"], abs=0.01)
    assert sorted(path.name for path in Path("relative").iterdir()) == ["0", "2"]


@pytest.mark.ray
def test_user_listener_runs_on_workers(colors, tmp_path):
    class LastCandidateListener:
        def listen(self, candidates, message):
            return [0, 0, 1]

    with RunFolder(tmp_path / "run") as run_folder:
        play(colors, "s0", LastCandidateListener(), run_folder, episodes=40, workers=2)
    assert [episode["choice"] for episode in load_episodes(run_folder.path)] == [2] * 40


@pytest.mark.ray
def test_invalid_output_on_a_worker_gives_a_one_line_error(colors):
    class ScalarListener:
        def listen(self, candidates, message):
            return 2

    with pytest.raises(InputError, match=r"^ScalarListener\.listen .*3 finite weights.*$"):
        play(colors, "s0", ScalarListener(), episodes=40, workers=1)


@pytest.mark.ray
@pytest.mark.parametrize("import_path", ["fakes.UnpicklableListener", "fakes.UnpicklableNetworkListener"])
def test_listener_class_is_constructed_on_the_worker_with_the_users_home(cli, import_path):
    run_directory = cli("speaker=s0", f"listener={import_path}", "episodes=20", "workers=1", "judges=false")
    assert [episode["choice"] for episode in load_episodes(run_directory)] == [2] * 20


@pytest.mark.ray
def test_game_class_is_constructed_on_the_worker(cli):
    arguments = ["game=fakes.UnpicklableNumberGame", "highest=9", "episodes=30"]
    assert load_episodes(cli(*arguments, "workers=1")) == load_episodes(cli(*arguments))


@pytest.mark.ray
def test_unpicklable_object_gives_a_one_line_error(colors):
    with pytest.raises(InputError, match="^.*sent to Ray.*its class.*$"):
        play(colors, "s0", UnpicklableListener(), episodes=20, workers=1, judges=False)


@pytest.mark.ray
def test_every_block_returns_once_after_a_worker_is_killed(plan):
    expected_records = play_blocks_locally(plan)
    records = []
    with run_blocks_on_workers(plan, 2, "cpu", None) as blocks:
        import ray

        for block in blocks:
            records.append(block.records)
            if len(records) == 3:
                live_actor = next(actor for actor in ray._private.state.actors().values() if actor["State"] == "ALIVE")
                os.kill(live_actor["Pid"], signal.SIGKILL)
    assert records == expected_records


@pytest.mark.ray
@pytest.mark.usefixtures("usage_report_stub")
def test_every_block_returns_once_after_a_node_is_removed(plan):
    """The remaining node has no free CPU, so the lost worker cannot restart."""
    expected_records = play_blocks_locally(plan)
    records = []
    with restrict_ray_to_loopback():
        import ray
        from ray.cluster_utils import Cluster

        ray.shutdown()
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        try:
            node = cluster.add_node(num_cpus=1)
            with run_blocks_on_workers(plan, 2, "cpu", cluster.address) as blocks:
                for block in blocks:
                    records.append(block.records)
                    if len(records) == 3:
                        cluster.remove_node(node, allow_graceful=False)
        finally:
            ray.shutdown()
            cluster.shutdown()
    assert records == expected_records


@pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's ru_maxrss")
def test_peak_memory_and_report_size_do_not_grow_with_episodes(tmp_path):
    def measure_peak_memory(episode_count):
        arguments = ["speaker=s0", "listener=l0", "judges=false", "device=cpu"]
        arguments += [f"episodes={episode_count}", f"out={tmp_path / str(episode_count)}"]
        process = subprocess.Popen([sys.executable, REPOSITORY_ROOT / "run.py", *arguments], stdout=subprocess.DEVNULL)
        _, exit_status, resource_usage = os.wait4(process.pid, 0)
        assert exit_status == 0
        return resource_usage.ru_maxrss

    assert measure_peak_memory(240_000) < 1.2 * measure_peak_memory(40_000)
    assert (tmp_path / "240000" / "report.html").stat().st_size < 400_000
