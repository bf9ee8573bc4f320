"""Installs each top-level package `NAME` as `refgame.NAME`. All other metadata is in pyproject.toml."""

from setuptools import find_packages, setup

PACKAGE_NAMES = ["utils", "games", "agents", "envs", "experiments", "baselines", "app"]

setup(
    packages=[f"refgame.{name}" for name in find_packages() if name.split(".")[0] in PACKAGE_NAMES],
    package_dir={f"refgame.{name}": name for name in PACKAGE_NAMES},
)
