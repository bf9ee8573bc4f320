"""The study's pages in Chromium, as participants use them."""

import json
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from chat_server import make_completion, run_chat_server
from helpers import DATA_DIRECTORY, choose_candidate, join_study, load_episodes, wait_for_round
from playwright.sync_api import expect
from werkzeug.serving import make_server

from refgame.app.study.pages import make_app
from refgame.app.study.service import StudyService
from refgame.app.study.settings import StudySettings
from refgame.experiments import RunFolder
from refgame.games import load_game

pytestmark = pytest.mark.slow

COMPLETION_URL = "https://lab.example/?id={participant}"
PARTICIPANTS_PATH = Path("run/participants.jsonl")


@pytest.fixture
def start_study(cli, colors):
    """A function that serves a study from this process, with its output in `run`, and returns its URL."""
    with ExitStack() as exit_stack:

        def start_server(game=colors, **settings):
            run_folder = exit_stack.enter_context(RunFolder("run"))
            service = StudyService(game, StudySettings(**settings), run_folder)
            server = make_server("127.0.0.1", 0, make_app(service, "key"), threaded=True)
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            exit_stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.port}/"

        yield start_server


@pytest.fixture
def consent_study_url(start_study):
    """The URL of a two-round study with a consent text."""
    Path("consent.md").write_text("We keep your answers.")
    return start_study(seat="listener", speaker="s0", episodes=2, consent="consent.md")


def join_with_consent(browser_context, url, participant_id):
    page = browser_context.new_page()
    page.goto(url)
    page.fill("[name=participant]", participant_id)
    page.check("[name=agreed]")
    page.click("[name=seat]")
    return page


def send_message(page, text):
    page.fill("input", text)
    page.press("input", "Enter")


def disable_timers(page):
    """Keep the next feedback on `page`, which otherwise advances to the next round."""
    page.evaluate("() => { setTimeout = () => {} }")


def intercept_next_request(page):
    """Suspend the next request of `page`. Return a list that receives its route, for the caller to continue."""
    routes = []
    page.route("**/round?*", lambda route: routes.append(route), times=1)
    return routes


def count_sessions():
    return len(PARTICIPANTS_PATH.read_text().splitlines())


def test_double_click_back_button_and_new_tab_keep_one_session(start_study, browser_context):
    url = start_study(speakers=["s0", "random"], listener="l0")
    page = browser_context.new_page()
    page.goto(url)
    form = {"browser": page.input_value("[name=browser]"), "seat": "listener"}
    page.request.post(url, form=form, max_redirects=0)  # a double click's first request, whose response is discarded
    browser_context.clear_cookies()
    page.dblclick("[value=listener]")
    choose_candidate(page, [1, 2, 3])
    wait_for_round(page, 4)

    page.go_back()
    page.click("[value=speaker]")
    page.wait_for_selector("text=Someone has already begun")
    page.click("[name=resume]")
    wait_for_round(page, 4)
    assert page.locator(".target").count() == 0
    page.close()

    page = join_study(browser_context, url, "[name=resume]")
    choose_candidate(page, [4])
    wait_for_round(page, 5)
    assert [episode["trial"] for episode in load_episodes("run")] == [1, 2, 3, 4]
    assert count_sessions() == 1


@pytest.mark.parametrize("has_first_finished", [False, True])
def test_second_participant_in_shared_browser_gets_new_session(start_study, browser_context, has_first_finished):
    Path("consent.md").write_text("We keep your answers.")
    url = start_study(seat="listener", speaker="s0", episodes=2, consent="consent.md", completion=COMPLETION_URL)
    first_round_numbers = [1, 2] if has_first_finished else [1]
    page = join_with_consent(browser_context, url, "anna")
    choose_candidate(page, first_round_numbers)
    page.wait_for_selector("text=Thank you" if has_first_finished else "text=Round 2 of")

    page.goto(url)
    assert "anna" not in page.content()
    assert page.locator("[name=resume]").count() == (0 if has_first_finished else 1)
    page.fill("[name=participant]", "ben")
    page.click("[name=seat]")  # the browser blocks the submission, since the checkbox is unchecked
    page.check("[name=agreed]")
    page.click("[name=seat]")
    choose_candidate(page, [1, 2])
    page.wait_for_selector("a[href='https://lab.example/?id=ben']")
    expected = ["anna"] * len(first_round_numbers) + ["ben"] * 2
    assert [episode["participant"] for episode in load_episodes("run")] == expected


def test_rejected_form_keeps_its_values(consent_study_url, browser_context, browser):
    with browser.new_context() as first_context:
        first_page = join_with_consent(first_context, consent_study_url, "anna")
        wait_for_round(first_page, 1)
    page = join_with_consent(browser_context, consent_study_url, "Anna")
    page.wait_for_selector("text=That id is taken")
    assert page.input_value("[name=participant]") == "Anna"
    assert page.is_checked("[name=agreed]")


def test_second_participant_without_id_must_confirm_new_session(consent_study_url, browser_context):
    first_page = join_with_consent(browser_context, consent_study_url, "")
    choose_candidate(first_page, [1])
    wait_for_round(first_page, 2)

    second_page = join_with_consent(browser_context, consent_study_url, "")
    second_page.wait_for_selector("text=Someone has already begun")
    second_page.screenshot(path="choice.png")
    second_page.dblclick("text=I am someone else")
    wait_for_round(second_page, 1)
    assert second_page.url != first_page.url
    assert count_sessions() == 2


def test_candidates_are_disabled_and_choice_is_marked_until_response(start_study, browser_context):
    page = join_study(browser_context, start_study(seat="listener", speaker="s0"))
    wait_for_round(page, 1)
    routes = intercept_next_request(page)
    choose_candidate(page, [1], candidate_index=1)
    buttons = page.locator("#candidates button")
    expect(page.locator("#candidates button:enabled")).to_have_count(0)
    buttons.nth(2).click(force=True)
    assert [button.get_attribute("aria-pressed") for button in buttons.all()] == ["false", "true", "false"]
    page.screenshot(path="sent_choice.png")

    routes[0].continue_()
    wait_for_round(page, 2)
    assert page.locator("#candidates button:enabled").count() == 3
    assert page.locator(".sent").count() == 0
    assert [episode["choice"] for episode in load_episodes("run")] == [1]


def test_message_input_is_locked_until_response_and_unlocked_after_rejection(start_study, browser_context):
    page = join_study(browser_context, start_study(seat="speaker", listener="l0"))
    wait_for_round(page, 1)
    send_message(page, " ")
    page.wait_for_selector("text=Write a message first")
    assert page.is_editable("input")

    routes = intercept_next_request(page)
    send_message(page, "blue")
    page.keyboard.type(" green")
    page.keyboard.press("Enter")
    assert page.input_value("input") == "blue"
    assert page.is_disabled("form button")
    page.screenshot(path="sent_message.png")

    routes[0].continue_()
    wait_for_round(page, 2)
    assert page.is_editable("input")
    assert [episode["message"] for episode in load_episodes("run")] == ["blue"]


def test_unreadable_chat_answer_gets_neutral_feedback(start_study, browser_context, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with run_chat_server() as server:
        server.respond = lambda request: make_completion("I cannot tell.")
        page = join_study(browser_context, start_study(seat="speaker", listener="chat:m", chat={"url": server.url}))
        wait_for_round(page, 1)
        disable_timers(page)
        send_message(page, "blue")
        page.wait_for_selector("text=no usable answer")
    assert page.inner_text("#status").startswith("Saved.")


def test_reload_keeps_response_timer_and_lost_response_saves_one_record(start_study, browser_context):
    def drop_response(route):
        route.fetch()
        route.abort()

    page = join_study(browser_context, start_study(seat="listener", speaker="s0"))
    wait_for_round(page, 1)
    time.sleep(1)
    page.reload()
    choose_candidate(page, [1])
    wait_for_round(page, 2)
    page.route("**/round?*", drop_response, times=1)
    choose_candidate(page, [2, 3], candidate_index=1)
    wait_for_round(page, 4)

    reloaded_episode, *remaining_episodes = load_episodes("run")
    assert reloaded_episode["milliseconds"] > 1000
    assert reloaded_episode["showings"] == 2
    assert [episode["trial"] for episode in remaining_episodes] == [2, 3]
    assert [episode["choice"] for episode in remaining_episodes] == [1, 1]
    assert [episode["showings"] for episode in remaining_episodes] == [1, 1]


def test_custom_study_runs_from_consent_to_completion(start_study, browser_context, browser):
    Path("consent.md").write_text("# Einwilligung\nWe keep <b>your</b> answers für **two** years.", "cp1252")
    Path("instructions.txt").write_text("Click a colour.\nBe quick.")
    Path("rounds.csv").write_text("round,target,distractor1,message\nq7,red,brown,red ~ not brown\n")
    Path("practice.csv").write_text("target,distractor1,message\nblue,yellow,blue\n")
    url = start_study(
        seat="listener",
        speaker="human",
        rounds="rounds.csv",
        practice="practice.csv",
        feedback=False,
        consent="consent.md",
        instructions="instructions.txt",
        completion=COMPLETION_URL,
    )
    participant_url = f"{url}?PROLIFIC_PID=5f3c&STUDY_ID=s1&SESSION_ID=x9"
    page = join_study(browser_context, participant_url)  # stays on the welcome page, since the checkbox is unchecked
    assert "We keep <b>your</b> answers für two years" in page.inner_text("#consent")
    assert page.inner_text("#instructions") == "Click a colour.\nBe quick."
    assert page.locator("button").count() == 1
    assert page.request.post(participant_url, form={"agreed": "to another text"}).status == 400
    assert not PARTICIPANTS_PATH.exists()
    page.screenshot(path="welcome.png")

    page.check("[name=agreed]")
    page.click("button")
    choose_candidate(page, [1])
    page.click("text=Begin the study")
    page.wait_for_selector("text=Round 1 of 1")
    assert page.inner_text("#message") == "red ~ not brown"
    assert "lab.example" not in page.content()

    choose_candidate(page, [1])
    page.wait_for_selector("text=Complete the study")
    assert page.inner_text("#status") == "Thank you."
    with browser.new_context() as second_device:
        second_page = join_study(second_device, participant_url)
        second_page.wait_for_selector("a[href='https://lab.example/?id=5f3c']")

    [episode] = load_episodes("run")
    assert episode["round"] == "q7"
    assert episode["participant"] == "5f3c"
    assert json.loads(PARTICIPANTS_PATH.read_text())["about"]["session"] == "x9"
    page.goto(f"{url}progress?key=key")
    page.screenshot(path="progress.png")
    assert page.inner_text("h1") == "1 of 1 participants have finished"


@pytest.mark.parametrize(("role", "context_size"), [("listener", 3), ("speaker", 3), ("listener", 12)])
def test_all_controls_fit_small_viewports(start_study, browser_context, role, context_size):
    partner_settings = {"speaker": "random"} if role == "listener" else {"listener": "l0"}
    url = start_study(load_game("colors", context_size=context_size), seat=role, **partner_settings)
    page = join_study(browser_context, url)
    wait_for_round(page, 1)
    control_count = 1 if role == "listener" else 2  # the message, or the input and its button
    for width, height in [(375, 553), (390, 720), (720, 340), (1280, 800)]:
        page.set_viewport_size({"width": width, "height": height})
        page.screenshot(path=f"{width}.png")
        boxes = [element.bounding_box() for element in page.locator("#message, main img, input, form button").all()]
        assert len(boxes) == context_size + control_count
        for box in boxes:
            assert box["width"] > 40
            assert 0 <= box["x"] <= width - box["width"]
            assert 0 <= box["y"] <= height - box["height"]
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.data("photos")
def test_image_game_uses_natural_language_in_both_roles(start_study, browser_context):
    url = start_study(load_game("images", photos=DATA_DIRECTORY / "photos"), speaker="s0", listener="l0")
    speaker_page = join_study(browser_context, f"{url}?participant=a", "[value=speaker]")
    wait_for_round(speaker_page, 1)
    send_message(speaker_page, "fethers")
    speaker_page.wait_for_selector("text=does not know “fethers”. Try words such as “has feathers”")
    speaker_page.screenshot(path="speaker.png")
    disable_timers(speaker_page)
    send_message(speaker_page, "has feathers, is_grey, snazzy")
    speaker_page.wait_for_selector("text=does not know “snazzy”")

    listener_page = join_study(browser_context, f"{url}?participant=b", "[value=listener]")
    wait_for_round(listener_page, 1)
    [episode] = load_episodes("run")
    assert episode["probabilities"] != [0.5, 0.5]
    assert "_" not in listener_page.inner_text("#message")
    for candidate_name in episode["context"]:
        assert candidate_name not in listener_page.content()


def test_user_game_without_pictures_shows_text_candidates(start_study, browser_context):
    page = join_study(browser_context, start_study(load_game("examples.faces.Faces"), seat="speaker"))
    wait_for_round(page, 1)
    page.screenshot(path="faces.png")
    candidate_labels = page.locator("#candidates button").all_inner_texts()
    send_message(page, f"<b>{page.inner_text('.target')}</b>")
    wait_for_round(page, 2)
    [episode] = load_episodes("run")
    assert episode["context"] == candidate_labels
    assert episode["message"] == f"<b>{candidate_labels[episode['target']]}</b>"
