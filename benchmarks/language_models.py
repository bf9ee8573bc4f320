"""Times `hf:MODEL` beside batched `transformers`: python -m benchmarks.language_models [--device cuda] [MODEL]"""

import argparse
from functools import partial

import torch

from refgame.agents import Decoding, HuggingFaceSpeaker, load_speaker, pragmatic
from refgame.agents.llm.prompts import render_prompt
from refgame.games import Dice, load_game
from refgame.utils.process_tuning import configure_process_memory

from .speed import measure_rate

MAX_TOKENS = 10
SAMPLE_COUNT = 8


def encode_prompts(speaker, context, target):
    """Return the left-padded token ids and the attention mask of the speaker's prompts."""
    conversations = []
    for names, index in zip(speaker.game.names(context), target.tolist(), strict=True):
        content = render_prompt(speaker.prompt, names, {"history": "", "target": str(index + 1)})
        conversations.append([{"role": "user", "content": content}])
    tokenizer = speaker.model.tokenizer
    texts = tokenizer.apply_chat_template(conversations, add_generation_prompt=True, tokenize=False)
    return tokenizer(texts, padding=True, padding_side="left", return_tensors="pt").to(context.device)


def compute_l1_probabilities(speaker, context, texts):
    """Return L1's probabilities `[round, candidate]`, from one padded batch with a row for each target."""
    tokenizer = speaker.model.tokenizer
    prompts = encode_prompts(speaker, *context.expand_targets())
    answer_texts = [text + tokenizer.eos_token for text in texts for _ in range(context.size)]
    answers = tokenizer(answer_texts, padding=True, padding_side="right", return_tensors="pt").to(context.device)
    attention_mask = torch.cat([prompts.attention_mask, answers.attention_mask], 1)
    logits = speaker.model.get_network(context.device)(
        input_ids=torch.cat([prompts.input_ids, answers.input_ids], 1),
        attention_mask=attention_mask,
        position_ids=(attention_mask.cumsum(1) - 1).clamp(min=0),
        logits_to_keep=answers.input_ids.shape[1] + 1,
        use_cache=False,
    ).logits[:, :-1]
    token_log_probs = logits.log_softmax(-1).gather(-1, answers.input_ids[..., None])[..., 0]
    return (token_log_probs * answers.attention_mask).sum(-1).view(len(context), -1).softmax(-1)


def sample_messages(speaker, context, target):
    """Return the token ids of `SAMPLE_COUNT` messages for each round, from `generate`."""
    network = speaker.model.get_network(context.device)
    options = {"do_sample": True, "top_k": 0, "max_new_tokens": MAX_TOKENS, "num_return_sequences": SAMPLE_COUNT}
    return network.generate(**encode_prompts(speaker, context, target), **options)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu", type=torch.device)
    arguments = parser.parse_args()
    configure_process_memory()
    device = arguments.device
    game = load_game("colors")
    speaker = load_speaker(HuggingFaceSpeaker(arguments.model, max_tokens=MAX_TOKENS), game).to(device)
    l1 = pragmatic(speaker, 1, speaker, game.max_words)

    print(f"{'rounds a second':<28} {'refgame':>8} {'baseline':>9} {'ratio':>6}")
    for round_count in (1, 64 if device.type == "cuda" else 4):
        dice = Dice.for_episodes(0, range(round_count), device)
        rounds = game.deal(dice)
        context = rounds.context
        messages = load_speaker("s0", game).to(device).speak(context, rounds.target, Decoding(12, True), dice)
        workloads = {
            "l1": (
                partial(l1.listen, context, messages, dice),
                partial(compute_l1_probabilities, speaker, context, messages.texts()),
            ),
            f"{SAMPLE_COUNT} samples": (
                partial(speaker.speak, context, rounds.target, Decoding(12, True, SAMPLE_COUNT), dice),
                partial(sample_messages, speaker, context, rounds.target),
            ),
        }
        for name, workload_pair in workloads.items():
            rate, baseline_rate = (measure_rate(round_count, workload, device, 1) for workload in workload_pair)
            label = f"{name}, batches of {round_count}"
            print(f"{label:<28} {rate:>8.2f} {baseline_rate:>9.2f} {rate / baseline_rate:>5.1f}x", flush=True)


if __name__ == "__main__":
    main()
