"""Times this checkout and an earlier commit in alternating runs: python -m benchmarks.earlier COMMIT [ROW ...]"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parent.parent
CLI_SCRIPT = "from refgame.app import main; main()"
RECORDING_SCRIPT = (REPOSITORY_ROOT / "benchmarks" / "recording.py").read_text(encoding="utf-8")
DEV_MESSAGE_COUNT = 15_670  # in the colour corpus
TARGET_JUDGE_SUCCESS = 0.98


class InstalledVersion:
    """The package at `commit`, installed in `directory`. Without a commit, it is this checkout as it is installed."""

    def __init__(self, directory, commit=None):
        directory.mkdir()
        self.directory = directory
        if commit:
            # pip does not accept a relative name such as HEAD~3.
            git_command = ["git", "rev-parse", "--verify", commit]
            commit_hash = subprocess.check_output(git_command, cwd=REPOSITORY_ROOT, text=True).strip()
            source = f"git+{REPOSITORY_ROOT.as_uri()}@{commit_hash}"
            options = ["--quiet", "--no-deps", "--no-build-isolation", "--ignore-requires-python"]
            subprocess.run(
                [sys.executable, "-m", "pip", "install", *options, "--target", directory, source], check=True
            )

    def start_script(self, script, *arguments):
        """Start the Python source `script` with this version importable, and return its process."""
        return subprocess.Popen(
            [sys.executable, "-c", script, *arguments],
            cwd=self.directory,
            env=os.environ | {"PYTHONPATH": str(self.directory)},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def run_command(self, arguments, output_directory):
        """Run `refgame` with the string `arguments`, and return its duration in seconds and its results."""
        start_time = time.perf_counter()
        process = self.start_script(CLI_SCRIPT, *arguments.split(), "device=cpu", f"out={output_directory}")
        process.communicate()
        assert process.returncode == 0, f"{arguments} failed in {self.directory}"
        seconds = time.perf_counter() - start_time
        return seconds, json.loads((output_directory / "results.json").read_text())


def time_command(arguments, version, output_directory):
    """Return the seconds from the start of the process to its report."""
    seconds, _ = version.run_command(arguments, output_directory)
    return seconds


def time_episodes(arguments, version, output_directory):
    """Return the seconds spent playing, without start-up, judges and report."""
    _, results = version.run_command(f"{arguments} judges=false", output_directory)
    return results["episodes"] / results["episodes_per_second"]


def time_training(version, output_directory):
    """Return the seconds to train S0, and print its dev log-likelihood as this checkout computes it."""
    seconds = time_command("task=train model=s0", version, output_directory)
    script = f"from refgame.experiments import fit; print(fit('colors', {str(output_directory)!r})['log_likelihood'])"
    log_likelihood = float(subprocess.check_output([sys.executable, "-c", script]))
    print(f"    {version.directory.name}: {log_likelihood / DEV_MESSAGE_COUNT:.3f} nats per message")
    return seconds


def time_finetuning(version, output_directory):
    """Return the seconds until an evaluation at which every judge reaches `TARGET_JUDGE_SUCCESS`, or until the end."""
    curves_path = output_directory / "curves.csv"
    start_time = time.perf_counter()
    with version.start_script(CLI_SCRIPT, "task=finetune", "device=cpu", f"out={output_directory}") as process:
        while process.poll() is None and _read_best_judge_success(curves_path) < TARGET_JUDGE_SUCCESS:
            time.sleep(0.2)
        seconds = time.perf_counter() - start_time
        process.terminate()
    print(f"    {version.directory.name}: judged {_read_best_judge_success(curves_path):.1%}")
    return seconds


def _read_best_judge_success(curves_path):
    """Return the maximum over evaluations of the lowest judge's success; 0 before the first evaluation."""
    if not curves_path.exists():
        return 0
    lowest_successes = []
    for row in csv.DictReader(curves_path.read_text().splitlines()):
        lowest_successes.append(min(float(row[name]) for name in row if name.startswith("judges/")))
    return max(lowest_successes, default=0)


def time_recording(version, output_directory):
    """Return the seconds that `recording.py` prints. That script repeats its own measurement."""
    stdout, _ = version.start_script(RECORDING_SCRIPT).communicate()
    return float(stdout)


BENCHMARKS = {  # name -> (a function of the version and the output directory that returns seconds, the repeat count)
    "main": (partial(time_command, "game=colors speaker=s1 listener=l2"), 3),
    "sampled": (partial(time_episodes, "speaker=s0 listener=l0 decoding=sample episodes=300000"), 3),
    "l2": (partial(time_episodes, "speaker=human listener=l2"), 1),
    "records": (time_recording, 1),
    "finetune": (time_finetuning, 1),
    "train": (time_training, 1),
    "reproduce-colors": (partial(time_command, "task=reproduce split=dev"), 1),
    "reproduce-images": (partial(time_command, "task=reproduce game=images"), 1),
    "compare-short": (partial(time_command, "task=compare seeds=2 shares=[0.05] episodes=200000"), 1),
    "compare": (partial(time_command, "task=compare"), 1),
}
DEFAULT_BENCHMARKS = [name for name in BENCHMARKS if name != "compare"]  # which takes hours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("rows", nargs="*", default=DEFAULT_BENCHMARKS, help=", ".join(BENCHMARKS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        earlier = InstalledVersion(Path(directory, "earlier"), arguments.commit)
        current = InstalledVersion(Path(directory, "current"))
        print(f"{'seconds for':<20} {arguments.commit[:10]:>10} {'current':>10} {'ratio':>7}")
        for name in arguments.rows:
            measure_seconds, repeat_count = BENCHMARKS[name]
            earlier_seconds = []
            current_seconds = []
            for index in range(repeat_count):
                earlier_seconds.append(measure_seconds(earlier, earlier.directory / f"{name}{index}"))
                current_seconds.append(measure_seconds(current, current.directory / f"{name}{index}"))
            earlier_median = statistics.median(earlier_seconds)
            current_median = statistics.median(current_seconds)
            ratio = earlier_median / current_median
            print(f"{name:<20} {earlier_median:>10.2f} {current_median:>10.2f} {ratio:>6.2f}×", flush=True)


if __name__ == "__main__":
    main()
