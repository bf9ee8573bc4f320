"""Removal of reasoning and markup from a chat model's text, and extraction of a speaker's message."""

import time

import pytest

from refgame.agents.llm.answers import parse_speaker_message
from refgame.agents.llm.choices import parse_listener_choice

COLORS = ["#ff0000", "#00ff00", "#0000ff"]
REASONING_TEMPLATES = [
    "<think>{}</think>",
    "{}</think>\n\n",
    "[THINK]{}[/THINK]",
    "<thinking>{}</thinking>",
    "<Thought>{}</Thought>",
    "<reasoning>{}</reasoning>",
    "<seed:think>{}</seed:think>",
    "◁think▷{}◁/think▷",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>",
    "<|begin_of_thought|>{}<|end_of_thought|><|begin_of_solution|>",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
    "analysis{}assistantfinal",
    "<|channel>thought\n{}<channel|>",
    "Here is my thought process: {} Here is my response: ",
]


@pytest.mark.parametrize("template", REASONING_TEMPLATES)
def test_reasoning_is_removed(template):
    reasoning = template.format("Hm.\nAnswer: 3")
    assert parse_listener_choice(f"{reasoning}2", COLORS) == 1
    assert parse_speaker_message(f"{reasoning}blue") == "blue"


@pytest.mark.parametrize(
    "answer",
    [
        *("**blue**", '**"blue"**', "`blue`", "```\nblue\n```", "blue<|im_end|>", "blue<think>Done.</think>"),
        *('{"description": "blue"}', "Number 2 is the target. <answer>blue</answer>", "**Description:** blue"),
        "The target is number 2.\nMessage: blue",
    ],
)
def test_markup_is_removed_from_a_message(answer):
    assert parse_speaker_message(answer) == "blue"


@pytest.mark.parametrize("message", ["not red", "the thinking man", "a sign that says I can't help", "*_*", "2"])
def test_ordinary_message_is_unchanged(message):
    assert parse_speaker_message(message) == message


@pytest.mark.parametrize(
    "answer", ["[THINK]It is blue", "I'm sorry, but I can't help with that.", "I am unable to view images.", "a" * 2001]
)
def test_unfinished_or_refused_message_is_unreadable(answer):
    assert parse_speaker_message(answer) is None


@pytest.mark.parametrize("unit", ["1, ", "so ", "<think>", '{"a', "1", "final ", "\n", "the answer is ", "it is, "])
def test_repetitive_answer_is_parsed_quickly(unit):
    start_time = time.process_time()
    parse_listener_choice(unit * 5000, COLORS)
    parse_speaker_message(unit * 5000)
    assert time.process_time() - start_time < 1
