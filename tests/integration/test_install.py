"""Installation: the package that pip builds, its optional dependencies, and the Makefile."""

import re
import shutil
import subprocess
import sys

import pytest
from helpers import PACKAGE_NAMES, REPOSITORY_ROOT, load_results, run_python

USER_LISTENER_SOURCE = """
class LastCandidateListener:
    def listen(self, candidates, message):
        return [0, 0, 1]
"""
BLOCKED_PACKAGES_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))  # importing any of these now raises ModuleNotFoundError
from refgame.app import main
import refgame.app.tasks.serve
commands = ["episodes=5 out=play", "task=crossplay game=images episodes=5 out=crossplay", "task=finetune out=finetune"]
for command in commands:
    sys.argv[1:] = command.split()
    main()
"""

requires_git_repository = pytest.mark.skipif(not (REPOSITORY_ROOT / ".git").exists(), reason="not a git repository")


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """A directory into which pip has installed the repository's HEAD."""
    directory = tmp_path_factory.mktemp("site")
    pip_options = ["--quiet", "--no-deps", "--no-build-isolation", "--target", directory]
    run_python("-m", "pip", "install", *pip_options, f"git+{REPOSITORY_ROOT.as_uri()}")
    return directory


@pytest.mark.slow
@requires_git_repository
def test_installed_package_contains_all_committed_files_and_notice(site_directory):
    command = ["git", "ls-tree", "-r", "--name-only", "HEAD", *PACKAGE_NAMES]
    committed_paths = subprocess.check_output(command, cwd=REPOSITORY_ROOT, text=True).splitlines()
    missing_paths = [path for path in committed_paths if not (site_directory / "refgame" / path).is_file()]
    assert missing_paths == []

    [notice_path] = site_directory.glob("refgame-*/licenses/NOTICE.md")
    assert "ImageNet" in notice_path.read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.ray
@requires_git_repository
def test_installed_command_runs_beside_user_packages_named_agents_and_envs(site_directory, tmp_path):
    def run_in_project(*arguments):
        return run_python(*arguments, cwd=tmp_path, PYTHONPATH=str(site_directory), REFGAME_DATA="")

    for package_name in ("agents", "envs"):
        (tmp_path / package_name).mkdir()
        (tmp_path / package_name / "__init__.py").touch()
    (tmp_path / "agents" / "custom.py").write_text(USER_LISTENER_SOURCE)
    module_path = run_in_project("-c", "import refgame.agents; print(refgame.agents.__file__)")
    assert module_path.startswith(str(site_directory))

    script_path = site_directory / "bin" / "refgame"
    run_in_project(script_path, "--help")
    run_in_project(script_path, "game=images", "episodes=100", "out=images")
    assert load_results(tmp_path / "images")["success"] > 0.9

    run_in_project(script_path, "listener=agents.custom.LastCandidateListener", "episodes=300", "workers=2", "out=user")
    assert 0.2 < load_results(tmp_path / "user")["success"] < 0.45


@pytest.mark.slow
def test_play_crossplay_and_serve_need_no_research_package(tmp_path):
    requirements = (REPOSITORY_ROOT / "requirements" / "research.txt").read_text()
    research_packages = re.findall(r"^\w+", requirements, re.MULTILINE)
    command = [sys.executable, "-c", BLOCKED_PACKAGES_SCRIPT, *research_packages]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert load_results(tmp_path / "play")["episodes"] == 5
    assert load_results(tmp_path / "crossplay")["episodes"] == 5
    assert process.stderr.endswith("run `make install`\n")


@pytest.mark.skipif(not shutil.which("make"), reason="no make on PATH")
@pytest.mark.parametrize("target", ["play", "test", "lint"])
def test_make_target_first_installs_torch_from_cpu_index(target):
    command = ["make", "--dry-run", "--always-make", target, "TORCH_INDEX=CPU_INDEX"]
    stdout = subprocess.check_output(command, cwd=REPOSITORY_ROOT, text=True)
    first_install_command = next(line for line in stdout.splitlines() if "pip install" in line)
    assert " --index-url CPU_INDEX torch" in first_install_command
