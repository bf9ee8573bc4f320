"""A chat model as listener: python run.py speaker=s0 listener=examples.chat_listener.ChatListener episodes=300

It shows how to wrap a model in a plain class. `listener=hf:MODEL` needs no class, and has no position bias.
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class ChatListener:
    """Shows the model the colours as hex codes, and weighs each by the probability of answering with its letter."""

    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)

    @torch.no_grad()
    def listen(self, candidates: list[str], message: str) -> list[float]:
        letters = [chr(ord("A") + index) for index in range(len(candidates))]
        options = "\n".join(f"{letter}: {color}" for letter, color in zip(letters, candidates, strict=True))
        question = f'{options}\nWhich of these colours is "{message}"? Answer with its letter.'
        prompt = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        logits = self.model(**prompt, logits_to_keep=1).logits[0, -1]
        return logits[self.tokenizer.convert_tokens_to_ids(letters)].softmax(-1).tolist()
