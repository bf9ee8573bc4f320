"""Renders a run's summary as the self-contained page `report.html`, and episodes as HTML cards."""

import base64
import zlib
from collections.abc import Iterable
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from refgame.experiments import RunFolder
from refgame.experiments.evaluation.samples import is_choice_changed_by_rsa
from refgame.games import Game
from refgame.games.records import Record
from refgame.games.rendering import format_messages
from refgame.utils.images import to_data_url
from refgame.utils.io import write_atomic
from refgame.utils.plotting import create_figure, serialize_figure

from .components import make_unique_label
from .glossary import find_glossary_terms
from .layout import ReportChart, RunSummary

_THUMBNAIL_SIDE_PIXELS = 96


def write_report(run_directory: RunFolder, game: Game, summary: RunSummary, command_line: str) -> None:
    """Write `summary` to `report.html` in `run_directory`. `command_line` is displayed below the headline."""
    episode_sample = summary.episode_sample
    category_counts = episode_sample.category_counts
    index_by_category = {category: index for index, category in enumerate(category_counts)}
    html = render_episode_template(
        "report.html",
        game,
        episode_sample.episodes.values(),
        summary=summary,
        headline=summary.format_headline(run_directory.settings),
        command_line=command_line,
        settings=run_directory.settings,
        glossary=find_glossary_terms(summary, game),
        render_chart_url=_render_chart_url,
        categories=[category._asdict() | {"count": count} for category, count in category_counts.items()],
        all_conditions_label=make_unique_label("all", {category.condition for category in category_counts}),
        card_category_indices=[index_by_category[category] for category in episode_sample.categories.values()],
    )
    write_atomic(run_directory.path / "report.html", html.encode())


def render_episode_template(template_name: str, game: Game, episodes: Iterable[Record], **variables: Any) -> str:
    """Render `template_name`, which includes the cards of `episodes`, with the extra template `variables`.

    Each candidate's background is a CSS class, so a picture is embedded once however many cards show it.
    """
    episodes = list(episodes)
    class_by_candidate = {}
    background_by_class = {}
    for candidate_name in {name for episode in episodes for name in episode["context"]}:
        if background := _build_css_background(game, candidate_name):
            class_name = f"c{zlib.crc32(background.encode()):x}"
            class_by_candidate[candidate_name] = class_name
            background_by_class[class_name] = background

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
    )
    environment.tests["choice_changed_by_rsa"] = is_choice_changed_by_rsa
    return environment.get_template(template_name).render(
        episodes=episodes,
        class_by_candidate=class_by_candidate,
        background_by_class=dict(sorted(background_by_class.items())),
        get_candidate_label=game.renderer.get_candidate_label,
        format_message=game.renderer.format_message,
        format_messages=partial(format_messages, game),
        has_conditions=any(episode.get("condition", "all") != "all" for episode in episodes),
        **variables,
    )


def _build_css_background(game: Game, candidate_name: str) -> str:
    """Return the CSS `background` that depicts `candidate_name`, or "" if the candidate is only text."""
    match game.renderer.get_swatch_colors(candidate_name):
        case [[color]]:
            return color
    picture = game.picture(candidate_name)
    if not picture:
        return ""
    return f"#fff url({to_data_url(picture, _THUMBNAIL_SIDE_PIXELS)}) center/contain no-repeat"


def _render_chart_url(chart: ReportChart) -> str:
    """Draw `chart`, and return it as an SVG data URL."""
    with create_figure(*chart.figure_size) as figure:
        chart.draw_figure(figure)
        svg_bytes = serialize_figure(figure, "svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(svg_bytes).decode()}"
