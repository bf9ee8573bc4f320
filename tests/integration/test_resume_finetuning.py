"""A resumed fine-tuning run ends with the weights and logs of an uninterrupted one."""

import time

import pytest
import torch
from helpers import load_curves, requires_two_cpus
from tensorboard.context import RequestContext
from tensorboard.data import server_ingester
from tensorboard.util.grpc_util import ChannelCredsType

from refgame.experiments import RunFolder, finetune
from refgame.experiments.rl.trainer import FinetuneTrainer


def read_tensorboard_logs(run_directory):
    """Return the (step, value) points by tag and the steps of the example rounds, as TensorBoard loads them."""
    ingester = server_ingester.SubprocessServerDataIngester(
        server_ingester.get_server_binary(),
        str(run_directory),
        reload_interval=0,
        channel_creds_type=ChannelCredsType.LOCAL,
    )
    ingester.start()
    provider = ingester.data_provider
    for _ in range(100):  # the histograms are written last
        if provider.list_tensors(RequestContext(), experiment_id="", plugin_name="histograms"):
            break
        time.sleep(0.05)
    query = {"experiment_id": "", "downsample": 100}
    scalars = provider.read_scalars(RequestContext(), plugin_name="scalars", **query)["."]
    images = provider.read_blob_sequences(RequestContext(), plugin_name="images", **query)["."]["rounds"]
    points_by_tag = {tag: [(point.step, point.value) for point in points] for tag, points in scalars.items()}
    return points_by_tag, [image.step for image in images]


def load_speaker_weights(run_directory):
    return torch.load(run_directory / "checkpoint.pt")["learner"]["rl_module"]["speaker"]


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
@requires_two_cpus
def test_resuming_with_another_worker_count_matches_an_uninterrupted_run(colors, tmp_path, monkeypatch):
    write_checkpoint = FinetuneTrainer.write_checkpoint

    def interrupt_last_checkpoint(self, state):
        if state["contexts_played"] == 2048:  # the metrics of this step are already logged
            raise KeyboardInterrupt
        write_checkpoint(self, state)

    def run_finetuning(run_directory, resume=False, **settings):
        with RunFolder(run_directory, resume=resume) as run_folder:
            return finetune(colors, run_folder, partners=["l0"], episodes=8192, resume=resume, **settings)

    reference_directory = tmp_path / "reference"
    resumed_directory = tmp_path / "resumed"
    reference_results = run_finetuning(reference_directory)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FinetuneTrainer, "write_checkpoint", interrupt_last_checkpoint)
        run_finetuning(resumed_directory)
    assert not (resumed_directory / "results.json").exists()
    resumed_results = run_finetuning(resumed_directory, resume=True, workers=2)

    assert resumed_results["success"] == pytest.approx(reference_results["success"], abs=0.01)
    resumed_weights = load_speaker_weights(resumed_directory)
    for name, expected in load_speaker_weights(reference_directory).items():
        assert (resumed_weights[name] - expected).abs().mean() < 3e-4  # requires the optimizer's state too

    for run_directory in (reference_directory, resumed_directory):
        rows = load_curves(run_directory)
        assert [row["step"] for row in rows] == [0, 4096, 8192]
        tags = set().union(*rows) - {"step"}
        expected_points = {
            tag: [(row["step"], pytest.approx(row[tag], rel=1e-5)) for row in rows if tag in row] for tag in tags
        }
        points_by_tag, image_steps = read_tensorboard_logs(run_directory)
        assert points_by_tag == expected_points
        assert image_steps == [0, 4096, 8192]
