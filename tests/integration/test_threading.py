"""Parallel threads and processes give the same results as sequential execution."""

import os
from functools import partial

import pytest
import torch
from helpers import count_different_episodes, load_episodes, requires_two_cpus

from refgame.experiments import RunFolder, play
from refgame.experiments.ray_pool import run_jobs_parallel
from refgame.games import InputError


@pytest.fixture(autouse=True)
def _use_two_threads():
    """Run the test with two PyTorch threads, and check that the code under test restores that count."""
    original_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    final_count = torch.get_num_threads()
    torch.set_num_threads(original_count)
    assert final_count == 2


@pytest.mark.slow
def test_episodes_are_independent_of_the_thread_count(colors, tmp_path):
    for thread_count in (1, 2):
        torch.set_num_threads(thread_count)
        with RunFolder(tmp_path / str(thread_count)) as run_folder:
            play(colors, "s1", "l2", run_folder, episodes=101, decoding="sample", device="cpu")
    assert count_different_episodes(load_episodes(tmp_path / "1"), load_episodes(tmp_path / "2")) <= 1


@pytest.mark.slow
@pytest.mark.ray
@requires_two_cpus
def test_parallel_jobs_run_in_other_processes_and_return_in_order():
    jobs = [os.getpid, torch.get_num_threads, partial(int, "7")]
    process_id, thread_count, number = run_jobs_parallel("", jobs, is_parallel=True)
    assert process_id != os.getpid()
    assert thread_count == 1
    assert number == 7


@pytest.mark.slow
@pytest.mark.ray
@requires_two_cpus
def test_input_error_of_a_parallel_job_is_raised_unchanged():
    def raise_input_error():
        raise InputError("invalid job")

    with pytest.raises(InputError, match="^invalid job$"):
        run_jobs_parallel("", [os.getpid, raise_input_error], is_parallel=True)
