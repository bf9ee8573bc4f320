"""Writes the pages of the manual that come from the code or from another page: python scripts/build_docs.py"""

import importlib
import inspect
import json
import re
from pathlib import Path

from refgame.experiments.reporting.glossary import GLOSSARY
from refgame.games.registry import GAMES
from refgame.utils.imports import get_signature

DOCS = Path(__file__).parent.parent / "docs"
MODULES = ["refgame.experiments", "refgame.app.notebook", "refgame.games", "refgame.agents", "refgame.envs"]
NOTICE = "<!-- Made by scripts/build_docs.py. Change its sources, and run `make docs`. -->"


def public(module):
    """By name, the functions first."""
    loaded = importlib.import_module(module)
    found = {name: getattr(loaded, name) for name in loaded.__all__}
    return dict(sorted(found.items(), key=lambda entry: (inspect.isclass(entry[1]), entry[0].lower())))


def arguments(thing):
    """As they are written in a call."""
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return []
    parameters = get_signature(thing).parameters.values()
    written = [str(own.replace(annotation=own.empty)) for own in parameters if own.name[0] != "_"]  # Ray adds some
    return [re.sub(r"=(<.*|.{25,})", "=...", own) for own in written]


def entry(name, thing):
    text, _, example = inspect.getdoc(thing).partition(">>>")
    text, _, described = text.partition("Args:\n")
    lines = [" ".join(own.split()).partition(": ") for own in re.split(r"\n(?= {4}\S)", described) if own.strip()]
    listed = "\n".join(f"- `{names.replace(', ', '`, `')}`: {meaning}" for names, _, meaning in lines)
    call = f"`{name}({', '.join(arguments(thing))})`" if listed else ""
    example = f"```pycon\n>>>{example.replace('  # doctest: +SKIP', '')}\n```"
    return "\n\n".join(filter(None, [f"### {name}", call, text.strip(), listed, example]))


def reference():
    parts = [
        f"{NOTICE}\n# API reference",
        "Import each name from the module under whose heading it stands. The examples take that as done, and also use\n"
        "`torch`, `pandas` and `gymnasium`. `python run.py --help` lists the keywords that `settings` stands for.",
    ]
    for module in MODULES:
        parts += [f"## {module}", *(entry(name, thing) for name, thing in public(module).items())]
    return "\n\n".join(parts) + "\n"


def glossary():
    parts = [f"{NOTICE}\n# Glossary"]
    for title, terms in {"": GLOSSARY, **{f"## In game={name}": kit.terms for name, kit in GAMES.items()}}.items():
        rows = [f"| {term} | {terms[term]} |" for term in sorted(terms, key=str.lower)]
        parts += [title, "\n".join(["| word | meaning |", "|---|---|", *rows])] if rows else []
    return "\n\n".join(filter(None, parts)) + "\n"


def notebook():
    """The tutorial's Python blocks become cells to run."""
    cells = []
    for place, text in enumerate(re.split(r"```python\n(.*?)```\n", read("tutorial.md"), flags=re.DOTALL)):
        kind = {"cell_type": "code", "execution_count": None, "outputs": []} if place % 2 else {"cell_type": "markdown"}
        cells += [kind | {"id": f"cell{place}", "metadata": {}, "source": text.strip()}] if text.strip() else []
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    return json.dumps({"cells": cells, "metadata": kernel, "nbformat": 4, "nbformat_minor": 5}, indent=1) + "\n"


def read(name):
    return (DOCS / name).read_text(encoding="utf-8")


PAGES = {"api.md": reference, "glossary.md": glossary, "tutorial.ipynb": notebook}

if __name__ == "__main__":
    for page, make in PAGES.items():
        (DOCS / page).write_text(make(), encoding="utf-8")
