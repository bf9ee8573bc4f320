"""The manual and the docstrings: their examples give the documented results, and their links and settings exist."""

import ast
import doctest
import importlib
import inspect
import re
import shlex

import pytest
from helpers import PACKAGE_NAMES, REPOSITORY_ROOT

from refgame.app.config import get_all_setting_specs
from refgame.experiments import play
from scripts import build_docs

PAGE_PATHS = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "CONTRIBUTING.md",
    *sorted(build_docs.DOCS_DIRECTORY.glob("*.md")),
]
PUBLIC_OBJECTS = {
    name: public_object
    for module_name in build_docs.PUBLIC_MODULES
    for name, public_object in build_docs.get_public_objects(module_name).items()
}


@pytest.fixture
def run_page(tmp_path, monkeypatch, capsys):
    """A function that executes the Python blocks of `docs/{file_name}`, and returns their globals and stdout lines."""
    monkeypatch.chdir(tmp_path)

    def run_python_blocks(file_name):
        variables = {}
        for block in re.findall(r"```python\n(.*?)```", build_docs.read_page(file_name), re.DOTALL):
            exec(block, variables)
        return variables, capsys.readouterr().out.splitlines()

    return run_python_blocks


def list_heading_anchors(page_path):
    headings = re.findall(r"^#+ (.*)", page_path.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_page_with_python_blocks_has_a_test():
    for page_path in PAGE_PATHS:
        if "```python" in page_path.read_text(encoding="utf-8"):
            test_prefix = f"test_{page_path.stem.lower().replace('-', '_')}_page_"
            assert any(name.startswith(test_prefix) for name in globals()), page_path.name


def test_agents_page_prints_success_of_each_judge(run_page):
    _, [line] = run_page("agents.md")
    success_by_judge = ast.literal_eval(line)
    assert list(success_by_judge) == ["quadratic", "contrast", "transformer"]
    assert min(success_by_judge.values()) > 0.9


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
def test_finetuning_page_prints_judged_success_and_defines_reward_function(run_page):
    variables, lines = run_page("finetuning.md")
    success_before, success_after = map(float, lines[-1].split())
    assert success_before == pytest.approx(0.85, abs=0.05)
    assert success_after > success_before - 0.02
    assert variables["polite"]({"reward": 1, "message": "blue"}) == 1
    assert variables["polite"]({"reward": 1, "message": "ugly blue"}) == 0


@pytest.mark.slow
def test_games_page_prints_rsa_probability_and_chance_success(run_page):
    _, lines = run_page("games.md")
    assert float(lines[0]) == pytest.approx(0.6)
    assert float(lines[-1]) == pytest.approx(1 / 3, abs=0.08)  # 1,024 unseeded guesses: five standard errors


def test_notebooks_page_prints_message_and_choice(run_page):
    variables, lines = run_page("notebooks.md")
    assert lines[0].startswith("teal ")
    assert lines[1].startswith("1 ")
    assert len(variables["episodes"]) == 200


def test_prompts_page_prints_a_prompt_and_rewards(run_page):
    _, lines = run_page("prompts.md")
    assert lines[0].startswith("You are the speaker")
    assert ast.literal_eval(lines[-1])[0] == 1


def test_repeated_page_plays_a_game_to_its_end(run_page):
    variables, _ = run_page("repeated.md")
    assert variables["terminated"]
    assert variables["info"]["repetition"] == 2
    assert variables["observation"]["last_target"].sum() == 3


@pytest.mark.slow
@pytest.mark.ray
def test_rllib_page_trains_and_saves_a_speaker(run_page):
    variables, _ = run_page("rllib.md")
    assert variables["result"]["success"] == pytest.approx(0.75, abs=0.08)
    assert play("colors", "runs/mine", "l0", episodes=200, judges=False)["success"] > 0.75


@pytest.mark.slow
def test_tutorial_page_gives_documented_success_and_estimate(run_page):
    variables, _ = run_page("tutorial.md")
    assert variables["episodes"]["success"].mean() == pytest.approx(0.85, abs=0.05)
    assert variables["fitted"]["fitted"]["alpha"] == pytest.approx(3.17, abs=0.01)  # log2(36 / 4)


def test_your_own_game_page_prints_success_far_above_chance(run_page):
    _, [line] = run_page("your-own-game.md")
    assert float(line) > 0.8


@pytest.mark.slow
def test_your_own_page_prints_crossplay_matrix_above_chance(run_page):
    _, [line] = run_page("your-own.md")
    matrix = ast.literal_eval(line)
    assert list(matrix) == ["mine", "s1"]
    for success_by_listener in matrix.values():
        assert list(success_by_listener) == ["mine", "l0"]
        assert min(success_by_listener.values()) > 0.4


def test_documented_commands_use_existing_settings():
    arguments = []
    for page_path in PAGE_PATHS:
        for command in re.findall(r"(?:python run\.py|`refgame) ([^`#\n]*)", page_path.read_text(encoding="utf-8")):
            arguments += shlex.split(command)
    keys = [argument.partition("=")[0] for argument in arguments if "=" in argument and "KEY" not in argument]
    assert len(keys) > 40
    assert set(keys) <= set(get_all_setting_specs())


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
def test_docstring_examples_pass(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    libraries = {name: importlib.import_module(name) for name in ("torch", "pandas", "gymnasium")}
    attempted_count = 0
    for package_name in PACKAGE_NAMES:
        for path in (REPOSITORY_ROOT / package_name).rglob("[!_]*.py"):
            module_name = ".".join(["refgame", *path.relative_to(REPOSITORY_ROOT).with_suffix("").parts])
            outcome = doctest.testmod(importlib.import_module(module_name), extraglobs=PUBLIC_OBJECTS | libraries)
            assert outcome.failed == 0, module_name
            attempted_count += outcome.attempted
    assert attempted_count > 80


def test_public_docstrings_document_each_parameter_and_have_an_example():
    assert len(PUBLIC_OBJECTS) > 50
    for name, public_object in PUBLIC_OBJECTS.items():
        entry_labels = re.findall(r"^    ([\w, ]+):", inspect.getdoc(public_object), re.MULTILINE)
        actual = set(re.findall(r"\w+", " ".join(entry_labels)))
        parameters = [] if name == "Kit" else build_docs.format_parameters(public_object)
        expected = {re.sub(r"^\*+|=.*", "", parameter) for parameter in parameters}
        assert actual == expected, name
        assert ">>>" in public_object.__doc__, name


@pytest.mark.parametrize("file_name", build_docs.PAGE_BUILDERS)
def test_generated_page_is_up_to_date(file_name):
    expected = build_docs.PAGE_BUILDERS[file_name]()
    assert build_docs.read_page(file_name) == expected, "run `make docs`"


def test_relative_links_resolve():
    for page_path in PAGE_PATHS:
        links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page_path.read_text(encoding="utf-8"))
        for relative_path, anchor in links:
            target_path = page_path.parent / relative_path if relative_path else page_path
            assert target_path.exists(), page_path.name
            if anchor:
                assert anchor in list_heading_anchors(target_path), page_path.name
