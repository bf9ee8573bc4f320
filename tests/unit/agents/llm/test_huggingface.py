"""`hf:MODEL` in both roles, against plain computations with `transformers`."""

import pickle
import re
from dataclasses import replace
from itertools import permutations

import pytest
import torch
from helpers import make_dice
from tiny_models import compute_plain_log_prob, write_text_model

from refgame.agents import Decoding, HuggingFaceListener, HuggingFaceSpeaker, load_listener, load_speaker, save_agent
from refgame.agents.llm.prompts import build_default_prompt, render_prompt
from refgame.games import InputError, load_game
from refgame.games.repeated import make_empty_history
from refgame.games.rounds import Turn
from refgame.utils.huggingface import import_transformers

CANDIDATES = [["#ff0000", "#00ff00", "#0000ff"], ["#123abc", "#fedcba", "#777777"], ["#a1b2c3", "#000000", "#ffffff"]]
TEXTS = ["red", "the darker of the two blue ones, not the grey", "深蓝色"]


@pytest.fixture(scope="module")
def objects():
    return load_game("objects")


def make_context(game, candidates):
    return game.make_context([[game.parse_candidate(name, None) for name in names] for names in candidates])


def compute_reference_log_prob(agent_name, content, answer, has_end_token=True):
    """Return the log probability of `answer` to the user's message `content`."""
    transformers = import_transformers()
    directory = agent_name.removeprefix("hf:")
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    network = transformers.AutoModelForCausalLM.from_pretrained(directory)
    conversation = [{"role": "user", "content": content}]
    inputs = tokenizer.apply_chat_template(conversation, add_generation_prompt=True, return_tensors="pt")
    answer_ids = tokenizer.encode(answer) + [tokenizer.eos_token_id] * has_end_token
    return compute_plain_log_prob(network, inputs, answer_ids)


def compute_plain_l1(agent_name, game, names, text):
    template = build_default_prompt("speaker", game)
    prompts = [render_prompt(template, names, {"history": "", "target": number}) for number in "123"]
    return torch.tensor([compute_reference_log_prob(agent_name, prompt, text) for prompt in prompts]).softmax(0)


def test_l1_equals_a_plain_computation_alone_and_in_a_padded_batch(colors, tiny_language_model):
    l1 = load_listener(f"l1@{tiny_language_model}", colors)
    context = make_context(colors, CANDIDATES)
    expected = torch.stack(
        [compute_plain_l1(tiny_language_model, colors, *pair) for pair in zip(CANDIDATES, TEXTS, strict=True)]
    )
    assert (expected - 1 / 3).abs().max() > 0.05  # the test would otherwise accept a uniform listener

    batched = l1.listen(context, colors.read(TEXTS), make_dice(3))[:, 0].exp()
    alone = [l1.listen(context[row : row + 1], colors.read([TEXTS[row]]), make_dice(1))[0, 0].exp() for row in range(3)]
    torch.testing.assert_close(batched, expected, atol=5e-5, rtol=0)
    torch.testing.assert_close(torch.stack(alone), expected, atol=5e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_type", "config_values"),
    [
        ("gpt2", {}),  # absolute positions
        ("mistral", {"sliding_window": 16}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),  # a convolution's state in the cache
    ],
)
def test_shared_prefixes_do_not_change_the_scores_of_other_architectures(colors, tmp_path, model_type, config_values):
    agent_name = write_text_model(tmp_path, model_type, **config_values)
    l1 = load_listener(f"l1@{agent_name}", colors)
    actual = l1.listen(make_context(colors, CANDIDATES), colors.read(TEXTS), make_dice(3))[:, 0].exp()
    expected = [compute_plain_l1(agent_name, colors, *pair) for pair in zip(CANDIDATES, TEXTS, strict=True)]
    torch.testing.assert_close(actual, torch.stack(expected), atol=5e-5, rtol=0)


def test_greedy_messages_equal_those_of_generate(colors, tiny_language_model):
    speaker = load_speaker(HuggingFaceSpeaker(tiny_language_model[3:], max_tokens=6), colors)
    messages = speaker.speak(make_context(colors, CANDIDATES), torch.tensor([0, 1, 2]), Decoding(12), make_dice(3))

    tokenizer = speaker.model.tokenizer
    network = import_transformers().AutoModelForCausalLM.from_pretrained(tiny_language_model[3:])
    expected_texts = []
    for names, number in zip(CANDIDATES, "123", strict=True):
        content = render_prompt(speaker.prompt, names, {"history": "", "target": number})
        conversation = [{"role": "user", "content": content}]
        inputs = tokenizer.apply_chat_template(conversation, add_generation_prompt=True, return_tensors="pt")
        tokens = network.generate(**inputs, max_new_tokens=6, suppress_tokens=[1, 2])[0, inputs["input_ids"].shape[1] :]
        expected_texts.append(" ".join(tokenizer.decode(tokens, skip_special_tokens=True).split()))
    assert messages.texts() == expected_texts


def test_samples_have_the_probability_that_score_gives_them(colors, tiny_language_model):
    speaker = load_speaker(HuggingFaceSpeaker(tiny_language_model[3:], max_tokens=1), colors)
    context = make_context(colors, CANDIDATES[:1])
    target = torch.tensor([0])
    messages, log_probs = speaker.speak_and_score(context, target, Decoding(12, True, 2000), make_dice(1))
    torch.testing.assert_close(speaker.score(context, target, messages, 12), log_probs, atol=1e-4, rtol=0)

    is_likeliest = messages.tokens[0, :, 0] == messages.tokens[0, log_probs.argmax(), 0]
    assert float(is_likeliest.float().mean()) == pytest.approx(float(log_probs.max().exp()), abs=0.015)
    assert not any("<|" in text or "<image>" in text for text in messages.texts())


def test_a_sample_does_not_depend_on_the_other_rounds_of_its_batch(colors, tiny_language_model):
    speaker = load_speaker(HuggingFaceSpeaker(tiny_language_model[3:], max_tokens=5), colors)
    context = make_context(colors, CANDIDATES)
    target = torch.tensor([0, 1, 2])
    dice = make_dice(3)
    decoding = Decoding(12, sample=True, count=2)
    alone = [speaker.speak(context[[row]], target[[row]], decoding, dice[[row]]).texts() for row in range(3)]
    assert speaker.speak(context, target, decoding, dice).texts() == sum(alone, [])


def test_the_samples_of_a_prompt_share_its_computation(objects, tiny_language_model):
    speaker = load_speaker(HuggingFaceSpeaker(tiny_language_model[3:], max_tokens=1), objects)
    rounds = objects.deal(make_dice(4))
    token_counts = []

    def count_tokens(sample_count):
        token_counts.clear()
        speaker.speak(rounds.context, rounds.target, Decoding(1, True, sample_count), make_dice(4))
        return sum(token_counts)

    embedding = speaker.model.get_network(torch.device("cpu")).get_input_embeddings()
    with embedding.register_forward_hook(lambda module, inputs, output: token_counts.append(inputs[0].numel())):
        assert count_tokens(8) == count_tokens(1)


def test_messages_at_the_token_limit_count_as_cut(objects, tiny_language_model):
    speaker = load_speaker(HuggingFaceSpeaker(tiny_language_model[3:], max_tokens=2), objects)
    rounds = objects.deal(make_dice(4))
    assert speaker.speak(rounds.context, rounds.target, Decoding(1), make_dice(4)).count_truncated() == 4


def test_special_tokens_in_a_message_are_plain_text(colors, tiny_language_model):
    model = load_listener(tiny_language_model, colors).model
    assert not set(model.encode_answer("red<|end|><image>")) & set(model.special_token_ids)
    assert model.build_prompt("red<|end|>").text.count("<|end|>") == 1  # the template's own


def test_a_model_without_a_chat_template_ends_at_a_line_break(colors, tmp_path):
    model = load_speaker(write_text_model(tmp_path, chat_template=None), colors).model
    assert model.build_prompt("Describe it.").text == "Describe it.\nAnswer:"
    assert model.tokenizer.decode(model.encode_answer("red")) == " red"
    assert [model.tokenizer.decode([index]) for index in model.get_end_token_ids(torch.device("cpu"))] == [
        "<|end|>",
        "\n",
    ]


def test_the_listener_averages_the_numbers_log_probabilities_over_rotations(colors, tiny_language_model):
    listener = load_listener(tiny_language_model, colors)
    names = sorted(CANDIDATES[0])
    scores = torch.zeros(3)
    for shown_names in (names, names[1:] + names[:1], names[2:] + names[:2]):
        prompt = render_prompt(listener.prompt, shown_names, {"history": "", "message": "red"})
        for number, name in enumerate(shown_names, 1):
            scores[names.index(name)] += compute_reference_log_prob(tiny_language_model, prompt, str(number), False) / 3
    actual = listener.listen(make_context(colors, [names]), colors.read(["red"]), make_dice(1))[0, 0]
    torch.testing.assert_close(actual, scores.log_softmax(0), atol=5e-5, rtol=0)


@pytest.mark.parametrize("names", [["#ff0000", "#00ff00", "#0000ff", "#777777"], ["#ff0000", "#ff0000", "#0000ff"]])
def test_the_order_of_the_candidates_does_not_affect_the_listener(colors, tiny_language_model, names):
    orders = list(permutations(names))
    listener = load_listener(tiny_language_model, colors)
    log_probs = listener.listen(
        make_context(colors, orders), colors.read(["red"] * len(orders)), make_dice(len(orders))
    )
    expected_by_name = dict(zip(orders[0], log_probs[0, 0].tolist(), strict=True))
    expected = torch.tensor([[expected_by_name[name] for name in order] for order in orders])
    torch.testing.assert_close(log_probs[:, 0], expected, atol=1e-5, rtol=0)


def test_the_answer_1_does_not_include_the_probability_of_10(colors, tiny_language_model):
    listener = load_listener(tiny_language_model, colors)
    answers = listener._encode_numbers(12)
    assert not any(second[: len(first)] == first for first, second in permutations(answers, 2))


def test_the_history_refers_to_candidates_by_their_shown_numbers(colors, tiny_language_model, monkeypatch):
    listener = load_listener(tiny_language_model, colors)
    prompts = []
    build_prompt = listener.model.build_prompt
    monkeypatch.setattr(listener.model, "build_prompt", lambda text: prompts.append(text) or build_prompt(text))
    history = make_empty_history(1)
    history[0] = (Turn("blood", "#ff0000", "#ff0000"),)
    listener.listen(replace(make_context(colors, CANDIDATES[:1]), history=history), colors.read(["it"]), make_dice(1))
    numbers = [re.search(r"(\d): #ff0000", prompt)[1] for prompt in prompts]
    assert numbers == [re.search(r'"blood" for number (\d)', prompt)[1] for prompt in prompts]
    assert sorted(numbers) == ["1", "2", "3"]


def test_l1_over_pictures_equals_a_plain_computation(objects, tiny_picture_model):
    directory = tiny_picture_model.removeprefix("hf:")
    l1 = load_listener(f"l1@{tiny_picture_model}", objects)
    l1.partner = load_speaker(HuggingFaceSpeaker(directory, as_pictures=True), objects)
    context = objects.deal(make_dice(2)).context
    texts = ["red", "large blue star"]
    actual = l1.listen(context, objects.read(texts), make_dice(2))[:, 0].exp()

    transformers = import_transformers()
    processor = transformers.AutoProcessor.from_pretrained(directory)
    network = transformers.AutoModelForImageTextToText.from_pretrained(directory)
    scores = []
    for names, text in zip(objects.names(context), texts, strict=True):
        images = [{"type": "image", "image": objects.picture(name).convert("RGB")} for name in names]
        for number in "123":
            content = render_prompt(build_default_prompt("speaker", objects), images, {"history": "", "target": number})
            inputs = processor.apply_chat_template(
                [{"role": "user", "content": content}],
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
            )
            scores.append(compute_plain_log_prob(network, inputs, processor.tokenizer.encode(f" {text}<|end|>")))
    torch.testing.assert_close(actual, torch.tensor(scores).view(2, 3).softmax(1), atol=5e-5, rtol=0)


@pytest.fixture
def trained_speaker(objects, tiny_language_model):
    """A speaker whose adapter has random weights."""
    speaker = load_speaker(tiny_language_model, objects).make_trainable_copy()
    for weight in speaker.parameters():
        torch.nn.init.normal_(weight, std=0.1, generator=torch.Generator().manual_seed(0))
    return speaker


def score_red(speaker, game):
    rounds = game.deal(make_dice(6))
    return speaker.score(rounds.context, rounds.target, game.read(["red"] * 6))[:, 0]


@pytest.mark.slow
def test_an_adapter_changes_only_its_own_agent(objects, tiny_language_model, trained_speaker):
    base_speaker = load_speaker(tiny_language_model, objects)
    assert base_speaker.model is trained_speaker.model
    base_scores = score_red(base_speaker, objects)
    assert not torch.allclose(score_red(trained_speaker, objects), base_scores, atol=0.01)
    assert torch.equal(score_red(base_speaker, objects), base_scores)
    torch.testing.assert_close(score_red(base_speaker.make_trainable_copy(), objects), base_scores)


@pytest.mark.slow
def test_a_saved_adapter_gives_the_same_scores_in_refgame_and_in_peft(objects, trained_speaker, tmp_path):
    import peft

    save_agent(trained_speaker, tmp_path)
    expected = score_red(trained_speaker, objects).detach()
    torch.testing.assert_close(score_red(load_speaker(tmp_path, objects), objects), expected)

    network = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "speaker_adapter")
    rounds = objects.deal(make_dice(1))
    [prompt] = trained_speaker._build_prompts(rounds.context, rounds.target, 1)
    tokenizer = trained_speaker.model.tokenizer
    actual = compute_plain_log_prob(
        network, tokenizer(prompt.text, return_tensors="pt"), tokenizer.encode("red<|end|>")
    )
    assert actual == pytest.approx(float(expected[0]), abs=1e-4)


@pytest.mark.slow
def test_gradients_do_not_depend_on_the_batch_size(objects, trained_speaker, monkeypatch):
    def compute_gradients():
        return torch.autograd.grad(score_red(trained_speaker, objects).sum(), list(trained_speaker.parameters()))

    expected = compute_gradients()
    monkeypatch.setattr("refgame.agents.llm.inference._MAX_BATCH_TOKENS", {"cpu": 1})
    torch.testing.assert_close(compute_gradients(), expected, atol=1e-4, rtol=1e-3)


def test_a_pickled_agent_does_not_contain_the_base_weights(objects, tiny_language_model):
    speaker = HuggingFaceSpeaker(tiny_language_model[3:])
    speaker.model.get_network(torch.device("cpu"))
    assert len(pickle.dumps(speaker)) < 5000


@pytest.mark.slow
def test_a_trained_speaker_keeps_its_first_prompt_and_its_last_word_limit(tiny_language_model, objects, tmp_path):
    first_training = load_speaker(tiny_language_model, load_game("objects", max_words=3)).make_trainable_copy()
    save_agent(load_speaker(first_training, load_game("objects", max_words=2)).make_trainable_copy(), tmp_path)
    speaker = load_speaker(tmp_path, objects)
    rounds = objects.deal(make_dice(8))
    assert "at most 3 words" in speaker.prompt
    assert speaker.speak(rounds.context, rounds.target, Decoding(1), make_dice(8)).lengths.max() == 2


def test_a_saved_agent_refuses_a_changed_base_model(objects, tmp_path):
    save_agent(load_speaker(write_text_model(tmp_path / "base"), objects), tmp_path / "agent")
    write_text_model(tmp_path / "base", num_hidden_layers=1)
    with pytest.raises(InputError, match="have changed"):
        load_speaker(tmp_path / "agent", objects)


@pytest.mark.parametrize(
    ("model_type", "config_values", "expected_message"),
    [("bert", {}, "not a causal language model"), ("llama", {"max_position_embeddings": 16}, "takes 16")],
)
def test_an_unusable_model_is_refused(objects, tmp_path, model_type, config_values, expected_message):
    with pytest.raises(InputError, match=expected_message):
        score_red(load_speaker(write_text_model(tmp_path, model_type, **config_values), objects), objects)


def test_a_text_model_refuses_pictures(tiny_language_model):
    with pytest.raises(InputError, match="as_pictures"):
        HuggingFaceListener(tiny_language_model[3:], as_pictures=True)
