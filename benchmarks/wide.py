"""Times each feature at two sizes that differ by a factor of ten: python -m benchmarks.wide [ROW ...]"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parent.parent
_PLAY_SCRIPT = "from refgame.app.notebook import play_episodes; play_episodes('colors', 's0', 'l0', episodes={})"
_ASK_SCRIPT = """from refgame.app.notebook import ask_listener
for _ in range({}): ask_listener('colors', 'l2', ['#4080bf', '#40bfbf', '#7f8f70'], 'teal')"""
_STEP_SCRIPT = """import gymnasium, refgame.envs
envs = gymnasium.make_vec('refgame/Listener-v0', 256, game='%s', %s)
envs.reset(seed=0)
for _ in range({} // 256): envs.step(envs.action_space.sample())"""

BENCHMARKS = {  # name -> (command-line arguments or a Python script, with {} for the size; the smaller size)
    "objects": ("game=objects episodes={}", 5000),
    "many-objects": ("game=objects attributes=[10,10,10,10] context_size=10 max_words=2 episodes={}", 300),
    "user-game": ("game=examples.faces.Faces episodes={}", 5000),
    "user-listener": ("speaker=s0 listener=examples.rule_listener.NearestName episodes={}", 3000),
    "grids": ("game=grids episodes={}", 300),
    "images": ("game=images episodes={}", 3000),
    "tangrams": ("game=tangrams episodes={}", 100),
    "tangrams-base": ("game=tangrams speaker=s0 listener=best episodes={}", 5000),
    "repeated": ("game=tangrams speaker=adaptive listener=adaptive repetitions=6 episodes={}", 30),
    "noise": ("speaker=s0 listener=l0 noise=0.1 judges=false episodes={}", 50_000),
    "fit": ("task=fit speaker=s1 episodes={}", 300),
    "people": ("speaker=s0 listener=l0 people=true episodes={}", 3000),
    "gumbel": ("task=finetune game=objects pretrained=false algorithm=gumbel episodes={}", 10_000),
    "data-frame": (_PLAY_SCRIPT, 5000),
    "questions": (_ASK_SCRIPT, 5),
    "environment": (_STEP_SCRIPT % ("objects", "partner='s1'"), 5120),
    "repeated-environment": (_STEP_SCRIPT % ("colors", "partner='adaptive', repetitions=6"), 5120),
}


def measure_process(workload):
    """Return the duration in seconds, with start-up and report, and the peak memory in megabytes of `workload`."""
    with tempfile.TemporaryDirectory() as output_directory:
        if "import " in workload:
            arguments = ["-c", workload]
        else:
            arguments = ["run.py", *workload.split(), "device=cpu", f"out={output_directory}"]
        start_time = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], cwd=REPOSITORY_ROOT, stdout=subprocess.DEVNULL)
        _, exit_status, usage = os.wait4(process.pid, 0)
        assert exit_status == 0, f"{workload} failed"
        units_per_megabyte = 2**20 if sys.platform == "darwin" else 2**10
        return time.perf_counter() - start_time, usage.ru_maxrss / units_per_megabyte


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(BENCHMARKS), help=", ".join(BENCHMARKS))
    print(f"{'workload':<22} {'size':>8} {'seconds':>8} {'at 10×':>8} {'MB':>6} {'at 10×':>7}")
    for name in parser.parse_args().rows:
        template, size = BENCHMARKS[name]
        small_seconds, small_megabytes = measure_process(template.format(size))
        large_seconds, large_megabytes = measure_process(template.format(10 * size))
        durations = f"{small_seconds:>8.1f} {large_seconds:>8.1f}"
        print(f"{name:<22} {size:>8,} {durations} {small_megabytes:>6.0f} {large_megabytes:>7.0f}", flush=True)


if __name__ == "__main__":
    main()
