"""Extraction of a listener's choice from a chat model's text. The answers are model-written."""

import pytest

from refgame.agents.llm.choices import parse_listener_choice

COLORS = ["#ff0000", "#00ff00", "#0000ff"]
SECOND_CANDIDATE_ANSWERS = [
    *("2", " 2.\n", "2)", "(2)", "[2]", '"2"', "'2'", "#2", "**2**", "`2`", "$2$", "## 2", "- 2", "```\n2\n```"),
    *("２", "٢", "२", "②", "2️⃣", "2。", "2号", "2<|im_end|>"),
    *("No. 2", "no.2", "Nr. 2", "Number 2", "Number: 2", "Option 2.", "Image #2", "Colour number 2", "Two", "2nd"),
    *("Second", "The second one.", "#00FF00", "2: #00ff00", "2. #00ff00", "2 (the green one)", "2 - the green one"),
    *("It's 2.", "I think it is number 2.", "I choose 2", "I would pick the second one.", "Probably 2", "2, not 1"),
    *("Answer: second", "**Answer:** 2", "**Answer**: 2", "ANSWER = 2", "Answer:\n\n2", "### Final Answer\n2"),
    *("Choice: 2", "Réponse : 2", "答案：2", "答案是2", "Answer: No. 2", "Answer: #00ff00", "The answer is: **2**"),
    *('{"number": 2}', '{"answer": "2"}', "{'choice': 2}", '```json\n{"final_answer": 2}\n```'),
    *("<answer>2</answer>", "<answer>\n2\n</answer>", "[[2]]", r"\boxed{\text{2}}"),
    '{"reasoning": "The answer is not 1, or 3.", "answer": 2, "confidence": 1}',
    "Answer: 2\nThe next best answer is 3.",
    "Answer: 2. The next best answer is 3.",
    "Answer: 2\nSecond-best answer: 3",
    "Answer: 2\nConfidence: 3",
    "Answer: 2. The answer is based on the hue.",
    "Answer: 2 because 1 and 3 are not green",
    "Answer: 2, which is the green one",
    "Answer: 2 (1 and 3 are not green)",
    "2\nThe others are not red.",
    "2. The others are not red.",
    "2\n\nNumber 1 is red and number 3 is blue, so they do not match.",
    "2\n\nExplanation: 2 is green, while 1 and 3 are not.",
    "2\nIt is a better match than 1.",
    "Answer: 2. 1 is red, so 2 is the best.",
    *("Answer - 2", "Answer 2", "Sure, here is the answer: 2", "Answer: 2 (not 3)", "The number is 2."),
    *("That would be 2.", "Based on the description, 2.", "Answer: 2, it's not red or blue"),
    "2\nNeither 1 nor 3 is green.",
    "Answer: 2\n\nIf they meant blue, the answer would be 3.",
    "2\n\n1: red\n3: blue",
    "Number 1 is red, and 3 is not green either.\n$$\\boxed{2}$$",
    r"1 is not green, so the final answer is $\boxed{2}$.",
    "Final answer:\n\\[\n\\boxed{2}\n\\]",
    "1 is not green, so the answer is 2.",
    "The answer is not 1. Answer: 2",
    "1: red\n2: green\n3: blue\n\n2",
    "1. The message says green.\n2. Only one colour is green.\n3. Done.\n\nAnswer: 2",
    "Maybe the answer is 1. No, that is red.\nAnswer: 2",
    "Answer: 1\nWait, that is red.\nFinal answer: 2",
    "Number 2 is the best match.",
    "The speaker is most likely referring to colour 2.",
    'The colour that best matches "green" is **2**.',
    "Based on the description, the correct option is 2.",
    "The speaker means:\n\n**2**",
]
UNREADABLE_ANSWERS = [
    *("", "0", "4", "-2", "2.5", "1/3", "2-3", "2%", "12", "2?", "B", "1 2", "1, 2", "1 or 2", "1\n2\n3", "[1, 2]"),
    *("Not 2", "Anything but 2", "Anything but\n2", "All except 2", "Pas 2", "2 is wrong", "2: no", "2 (unlikely)"),
    *("3 colours", "The one", "The first two", "The second darkest", "First, compare the hues.", "One moment"),
    *("Answer: none", "Answer: 2 or 3", "Answer: not 2", "Answer: 2 and 3", "Answer: 4", "Wrong answer: 2"),
    *('{"number": null}', '{"number": true}', '{"number": [1, 2]}', '{"number": 0}', '{"index": 1}', '{"error": 2}'),
    *("Confidence: 3", "Step 1: look at the hues", "2: #ff0000", "Error 2", "<think>Answer: 2", r"\boxed{1, 2}"),
    "Of the 3 colours, the first is the darkest.",
    "I am unable to view the 3 images.",
    "I cannot see the images. 1",
    "I can rule out:\n2",
    "The number of colours is 3.",
    "The least likely one is 2.",
    "The next best answer is 3.",
    "The answer is one of them.",
    "I don't think the answer is 2.",
    "I would not choose 2.",
    "If they mean lime, the answer is 2.",
    "The answer is 2 if they mean lime.",
    "Is the answer 2?",
    r"It is not \boxed{2}",
    r"\boxed{1} or \boxed{2}",
    r"\boxed{1} is wrong",
    r"Anything but \boxed{2}",
    '{"answer": 1, "choice": 2}',
    "Answer: 1\nAnswer: 2",
    "Answer: 2\nFinal answer: none of them",
    "Answer: 2. Actually, 3.",
    "Answer: 2\nOr 3.",
    "2\nWait, the blue one fits better.",
    "2\nNo, 3.",
    "2\nNumber 3 is a better match.",
    "2\nIt is not 2 but 3.",
    "2\nThat is wrong.",
    "1: #ff0000\n2: #00ff00\n3: #0000ff",
    "1. Red is warm. 2. Green is cool.",
    "There are red, green and blue, that is 3.",
    "As for the red one, it is 1.",
    "Which one is wrong? 2",
    "Number 1 matches. Number 2 also matches.",
    "Let me see. It is 1. The green one is number 2.",
    "2, the other one is better",
    r"The next best is \boxed{3}",
    *("2, I doubt it", "1: bad match", "1. Please upload the images.", "3: the number of colours"),
    "2, because 1 fails, or else 3",
    "The answer is 1 because it is red. However, the speaker said green, which is 2.",
    "1: red\nThe green one is number 2.",
    "1: red, which is not it\n2: not sure",
]


@pytest.mark.parametrize("answer", SECOND_CANDIDATE_ANSWERS)
def test_unambiguous_answer_is_parsed(answer):
    assert parse_listener_choice(answer, COLORS) == 1


@pytest.mark.parametrize("answer", UNREADABLE_ANSWERS)
def test_ambiguous_answer_is_unreadable(answer):
    assert parse_listener_choice(answer, COLORS) is None


def test_number_in_a_description_is_not_the_choice():
    assert parse_listener_choice("The second one, with 1 leg raised", COLORS) in (1, None)


@pytest.mark.parametrize(
    ("answer", "candidates", "expected"),
    [
        ("2", ["2", "7", "1"], 1),
        ("17", ["2", "17", "1"], 1),
        ("first", ["last", "first"], 1),
        ("no hat", ["hat", "no hat"], 1),
        ("2: no hat", ["hat", "no hat"], 1),
        ("The dark red.", ["red", "dark red"], 1),
        ("3 cats", ["1 dog", "3 cats", "2 cats"], 1),
        ("red", ["red", "red"], None),
        ("red, blue", ["red", "blue"], None),
        ("The last one", [{}, {}, {}], 2),
        ("", ["", "a"], None),
    ],
)
def test_candidate_is_selected_by_text_or_position(answer, candidates, expected):
    assert parse_listener_choice(answer, candidates) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [("1", None), ("Answer: 1", None), ("12", 11), ("2\nThe others ar", 1), ("Hm. It is 2", None), ("3: the", None)],
)
def test_truncated_answer_counts_only_if_its_choice_is_complete(answer, expected):
    assert parse_listener_choice(answer, [{}] * 12, is_truncated=True) == expected


@pytest.mark.parametrize(("answer", "expected"), [("Number 1 is", None), ("2", 1), ("Answer: 2. It", 1)])
def test_truncated_answer_with_two_candidates_needs_an_explicit_choice(answer, expected):
    assert parse_listener_choice(answer, ["a", "b"], is_truncated=True) == expected
