"""Small Hugging Face language models with random weights, and a plain computation of their log probabilities."""

import torch

from refgame.utils.huggingface import import_transformers

CHAT_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
PICTURE_CHAT_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}: {% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant:{% endif %}"
)
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
_TRAINING_TEXT = (
    "You are the speaker listener in a reference game. A sees these objects colours in another order, with no numbers. "
    "Describe number briefly, so that can pick it out. Quote position, code or file name. Reply description alone. "
    "has described one of The wrote Which is meant its user assistant "
    "tiny small large huge red green blue yellow square circle triangle star"
)


def build_tokenizer(chat_template=CHAT_TEMPLATE):
    """Return a byte-level BPE tokenizer in which each word of the prompts and of `game=objects` is one token."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|end|>", "<|start|>", "<image>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([_TRAINING_TEXT], trainer)
    return import_transformers().PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|end|>", pad_token="<|end|>", chat_template=chat_template
    )


def write_text_model(directory, model_type="llama", chat_template=CHAT_TEMPLATE, **config_values):
    """Save a causal model of `model_type` in `directory`, and return the agent name `hf:DIRECTORY`."""
    transformers = import_transformers()
    tokenizer = build_tokenizer(chat_template)
    config = transformers.AutoConfig.for_model(model_type, **_get_text_config_values(tokenizer) | config_values)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return f"hf:{directory}"


def write_picture_model(directory):
    """Save a LLaVA model in `directory`, and return the agent name `hf:DIRECTORY`."""
    transformers = import_transformers()
    tokenizer = build_tokenizer(None)
    config = transformers.LlavaConfig(
        text_config=transformers.LlamaConfig(**_get_text_config_values(tokenizer)),
        vision_config=transformers.CLIPVisionConfig(**SIZES, image_size=32, patch_size=16),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        vision_feature_layer=-1,
        initializer_range=0.2,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.LlavaForConditionalGeneration(config).save_pretrained(directory)
    transformers.LlavaProcessor(
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32),
        tokenizer,
        patch_size=16,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=PICTURE_CHAT_TEMPLATE,
    ).save_pretrained(directory)
    return f"hf:{directory}"


def _get_text_config_values(tokenizer):
    """Return the sizes of a text model. Its weights are large enough for the output to depend on the whole prompt."""
    token_ids = {"bos_token_id": 1, "eos_token_id": 0, "pad_token_id": 0}
    return SIZES | token_ids | {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "initializer_range": 0.2}


@torch.no_grad()
def compute_plain_log_prob(network, prompt_inputs, answer_ids):
    """Return log P(`answer_ids` | `prompt_inputs`), from one unpadded call of `network` without a cache."""
    input_ids = torch.cat([prompt_inputs["input_ids"], torch.tensor([answer_ids])], 1)
    pixel_inputs = {name: value for name, value in prompt_inputs.items() if name.startswith("pixel_")}
    log_probs = network(input_ids=input_ids, use_cache=False, **pixel_inputs).logits[0].double().log_softmax(-1)
    start = prompt_inputs["input_ids"].shape[1] - 1
    return sum(float(log_probs[start + offset, token]) for offset, token in enumerate(answer_ids))
