"""Reports as they appear in Chromium, in the terminal and in TensorBoard."""

import csv
import io
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import get_chart_texts, load_episodes, load_results
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

pytestmark = pytest.mark.slow

RIGHT_TO_LEFT_MESSAGE = "כחול, לא ירוק!\nwhite  <b>"


class CardCounts(NamedTuple):
    matching: int
    total: int
    visible: int


def get_card_counts(page):
    """Return the counts that the report `page` displays, and assert that its count of visible cards is correct."""
    numbers = re.findall(r"\d[\d,]*", page.inner_text("#count"))
    counts = CardCounts(*(int(number.replace(",", "")) for number in numbers))
    assert counts.visible == page.locator("#rounds .card:visible").count()
    return counts


def play_table(cli, rows, *arguments):
    """Run l0 on `rows` of target, distractor, message and optionally condition, and return the run directory."""
    header = ["target", "distractor1", "message", "condition"][: len(rows[0])]
    with open("rounds.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return cli("rounds=rounds.csv", "speaker=human", "listener=l0", *arguments)


def test_main_job_report_has_judged_headline_glossary_charts_and_filters(cli, open_report):
    run_directory = cli("episodes=300")
    page = open_report(run_directory)
    judged_success = load_results(run_directory)["judged_success"]
    expected_headline = f"understand s1 in {judged_success:.1%}"
    assert expected_headline in page.inner_text("h1")
    assert expected_headline in cli.stdout.splitlines()[0]
    assert "built from the same model" in page.inner_text("#answer")
    assert {"judge", "split", "RSA", "s1", "l2", "l0"} <= set(page.locator("dt").all_inner_texts())
    card_text = page.inner_text("#rounds .card")
    assert re.search("literal reading.*clearer alternatives.*pragmatic reading.*passed over", card_text, re.DOTALL)

    success_labels, word_labels = get_chart_texts(page)
    assert {"success (%), with 95% intervals", "close"} <= set(success_labels)
    assert {"people", "s1", "blue"} <= set(word_labels)

    episodes = load_episodes(run_directory)
    judge_failure_count = sum(bool(episode["judges_wrong"]) for episode in episodes)
    mean_failure_count = round(300 * (1 - judged_success))
    assert 0 < mean_failure_count <= judge_failure_count
    page.check("[name=judge_failed]")
    assert get_card_counts(page) == (judge_failure_count, 300, judge_failure_count)
    page.check("[name=failed]")
    page.check("[name=changed]")
    page.select_option("[name=condition]", "far")
    assert get_card_counts(page) == (0, 300, 0)

    literal_episodes = load_episodes(cli("episodes=300", "listener=l0", "judges=false"))
    actual = [episode["literal"] for episode in episodes]
    expected = [episode["probabilities"] for episode in literal_episodes]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_cards_sample_the_entire_run_and_preserve_message_text(cli, open_report):
    rows = [["red", "blue", "red", "common"]] * 2500
    rows += [["red", "blue", "blue", "common"], ["white", "blue", RIGHT_TO_LEFT_MESSAGE, "two  spaces"]]
    run_directory = play_table(cli, rows)
    page = open_report(run_directory)
    page.check("[name=failed]")
    page.select_option("[name=condition]", "common")
    assert get_card_counts(page) == (1, 2502, 1)

    # The cards must match the filters whether or not the browser restores the form.
    page.uncheck("[name=failed]")
    page.select_option("[name=condition]", "two  spaces")
    page.goto("about:blank")
    page.go_back()
    expected_count = 1 if page.input_value("[name=condition]") else 2502
    assert get_card_counts(page).matching == expected_count

    page.select_option("[name=condition]", "two  spaces")
    card = page.locator(".card:visible")
    message = card.locator(".message")
    assert message.inner_text() == RIGHT_TO_LEFT_MESSAGE
    assert message.evaluate("element => getComputedStyle(element).direction") == "rtl"

    # In print, a white target has a dark outline on a light page.
    page.emulate_media(media="print")
    assert card.evaluate("element => getComputedStyle(element).printColorAdjust") == "exact"
    target = card.locator(".target")
    target_box = target.bounding_box()
    target_top = target.evaluate("element => element.getBoundingClientRect().top + scrollY")
    left_x = int(target_box["x"])
    center_y = int(target_top + target_box["height"] / 2)
    screenshot = Image.open(io.BytesIO(page.screenshot(full_page=True, path="print.png"))).convert("L")
    assert screenshot.getpixel((left_x + 20, center_y)) == 255
    assert screenshot.getpixel((left_x - 4, center_y)) < 60
    assert screenshot.getpixel((2, 2)) > 60

    tags = EventAccumulator(str(run_directory)).Reload().Tags()
    assert "rounds_in_words/text_summary" in tags["tensors"]


def test_crossplay_report_filters_by_pair(cli, open_report):
    run_directory = cli("task=crossplay", "game=objects", "speakers=[s0,s1]", "listeners=[l0,l2]", "episodes=200")
    episode_lines = [line for line in cli.stdout.splitlines() if "“" in line]
    assert len({line.partition("“")[0] for line in episode_lines}) == 6
    assert all("→" in line for line in episode_lines)

    page = open_report(run_directory)
    page.select_option("[name=pair]", "s0 → l2")
    counts = get_card_counts(page)
    assert counts.matching == 200
    assert counts.total == 800

    page.check("[name=changed]")
    assert get_card_counts(page).matching > 0
    assert "RSA changed the choice" in page.inner_text(".card:visible")


def test_training_report_names_epoch_and_crossplay_command_reproduces_run(cli, open_report, french_corpus):
    agent_directory = cli("task=train", "model=l0", french_corpus, "epochs=2", f"out=my runs/{'long name ' * 9}x")
    page = open_report(agent_directory)
    assert "after epoch 2 of 2" in page.inner_text("#answer")
    assert get_card_counts(page).visible > 10
    assert {"epoch", "accuracy (%)", "training loss"} <= set(get_chart_texts(page)[0])

    Path("tables").mkdir()
    Path("french.csv").rename("tables/french.csv")
    arguments = ["speakers=[human]", f"listeners=[{agent_directory},random]", "rounds=tables/french.csv"]
    crossplay_directory = cli("task=crossplay", *arguments)
    page = open_report(crossplay_directory)
    assert max(map(len, get_chart_texts(page)[0])) <= 14

    _, *displayed_arguments = shlex.split(page.inner_text("#command"))
    rerun_directory = cli(*displayed_arguments)
    assert load_results(rerun_directory)["matrix"] == load_results(crossplay_directory)["matrix"]


@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
def test_curve_with_headline_label_starts_at_headline_value(cli, open_report):
    run_directory = cli("task=finetune", "game=objects", "pretrained=false", "algorithm=gumbel", "episodes=4096")
    initial_success = load_results(run_directory)["before"]["success"]
    first_row = next(csv.DictReader((run_directory / "curves.csv").read_text().splitlines()))
    assert float(first_row["success/train"]) == pytest.approx(initial_success, abs=0.07)

    labels = get_chart_texts(open_report(run_directory))[0]
    assert labels.count("with each other") == 1
    assert "with each other, on dev objects" in labels


def test_noisy_run_shows_noise_in_headline_and_both_messages_on_cards(cli, open_report):
    run_directory = cli("speaker=s0", "listener=l0", "noise=0.9", "episodes=6", "judges=false")
    episodes = load_episodes(run_directory)
    corrupted_episodes = [episode for episode in episodes if episode["sent"] != episode["message"]]

    page = open_report(run_directory)
    sent_messages = page.locator(".card b .message").all_inner_texts()
    received_messages = page.locator(".received .message").all_inner_texts()
    assert "noise=0.9" in page.inner_text("h1")
    assert sent_messages == [episode["sent"] for episode in episodes]
    assert received_messages == [episode["message"] for episode in corrupted_episodes]

    first_episode = corrupted_episodes[0]
    assert "noise=0.9" in cli.stdout.splitlines()[0]
    assert f"“{first_episode['sent']}” heard as “{first_episode['message']}”" in cli.stdout


def test_cards_preserve_tilde_in_user_table(cli, open_report):
    page = open_report(play_table(cli, [["red", "blue", "red ~ pink"]]))
    assert page.inner_text(".card .message") == "red ~ pink"
    assert "“red ~ pink”" in cli.stdout


@pytest.mark.parametrize("condition", ["all rounds", "all", "All"])
def test_condition_named_like_total_does_not_replace_it(cli, open_report, condition):
    rows = [["red", "blue", "red", condition], ["red", "blue", "blue", "other kind"]]
    page = open_report(play_table(cli, rows, "judges=false"))
    expected_labels = ["all conditions together", condition, "other kind"]
    assert set(expected_labels) <= set(get_chart_texts(page)[0])
    assert page.locator("table").first.locator("th").all_inner_texts()[1:] == expected_labels
    assert page.locator("[name=condition] option").all_inner_texts() == expected_labels
    assert page.locator(".card p .quiet bdi").all_inner_texts() == [condition, "other kind"]
