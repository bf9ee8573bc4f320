"""A frozen Hugging Face causal model with its tokenizer. All agents of a process share one copy of its weights.

A *network* is the `transformers` module on one device. It is loaded when that device is first used.
"""

import hashlib
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
from PIL import Image
from torch import Tensor

from refgame.games import InputError, Vocabulary
from refgame.games.messages import PAD_TOKEN_ID
from refgame.utils.huggingface import import_transformers, load_pretrained, resolve_model_revision, wrap_model_errors
from refgame.utils.imports import get_signature

from .prefix_tree import pad_sequences
from .prompts import ContentPart

_ANSWER_MARKER = "\ue000"  # a private-use character that stands for the answer while a chat template is rendered
_MAX_CACHED_PICTURES = 128
_loaded_models: WeakValueDictionary[tuple[str, str, str], LanguageModel] = WeakValueDictionary()


@dataclass(frozen=True)
class Picture:
    """An image that is compared by the hash of its pixels."""

    pixel_hash: bytes
    image: Image.Image = field(compare=False)

    @classmethod
    def from_image(cls, image: Image.Image) -> Picture:
        """Return `image` with its hash."""
        return cls(hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest(), image)


@dataclass(frozen=True)
class Prompt:
    """The model's input before its answer. `text` has a placeholder for each of `pictures`."""

    text: str
    pictures: tuple[Picture, ...] = ()


class TokenizerVocabulary(Vocabulary):
    """The tokens of `tokenizer`, with their ids raised by 1, because 0 is padding."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))), separator="")
        self.tokenizer = tokenizer

    def decode_tokens(self, tokens: Tensor) -> list[str]:
        """Return the text of each row of `tokens [message, word]`, with single spaces between its words."""
        return [" ".join(self.tokenizer.decode(row).split()) for row in self.to_tokenizer_ids(tokens)]

    def to_tokenizer_ids(self, tokens: Tensor) -> list[list[int]]:
        """Return the tokenizer's ids of each row of `tokens [message, word]`, without padding."""
        return [[token - 1 for token in row if token != PAD_TOKEN_ID] for row in tokens.tolist()]

    def from_tokenizer_ids(self, rows: list[list[int]]) -> Tensor:
        """Return the padded tokens `[message, word]` of `rows` of the tokenizer's ids."""
        return torch.from_numpy(pad_sequences([[index + 1 for index in row] for row in rows], PAD_TOKEN_ID))


def load_language_model(name: str, revision: str | None = None, dtype: str = "float32") -> LanguageModel:
    """Return the model `name`, a hub id or a directory, at `revision`; by default, at its current one."""
    if not name:
        raise InputError("hf: needs a model's id or directory, as in hf:HuggingFaceTB/SmolLM2-135M-Instruct")
    directory = Path(name).expanduser()
    if directory.is_dir():
        name = str(directory.resolve())  # Ray's workers have another working directory
        if revision and revision != resolve_model_revision(name):
            raise InputError(f"the files in {name} have changed since this agent was trained on them")
    return _get_shared_model(name, revision or resolve_model_revision(name), dtype)


def _get_shared_model(name: str, revision: str, dtype: str) -> LanguageModel:
    """Return this process's instance of a model. It is created if no agent holds one."""
    key = name, revision, dtype
    return _loaded_models.get(key) or _loaded_models.setdefault(key, LanguageModel(*key))


class LanguageModel:
    """The model `name` at `revision`, with weights of the type `dtype`. A pickle holds only those three values."""

    def __init__(self, name: str, revision: str, dtype: str) -> None:
        self.name = name
        self.revision = revision
        self.dtype = dtype
        self.config = self._load_component("AutoConfig")
        transformers = import_transformers()
        self.takes_pictures = type(self.config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        is_text_model = type(self.config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        if self.config.is_encoder_decoder or not (is_text_model or self.takes_pictures):
            raise InputError(f"hf:{name} is a {self.config.model_type} model, not a causal language model")
        self.class_name = "AutoModelForImageTextToText" if self.takes_pictures else "AutoModelForCausalLM"
        self.processor = self._load_component("AutoProcessor" if self.takes_pictures else "AutoTokenizer")
        self.tokenizer = self.processor.tokenizer if self.takes_pictures else self.processor
        if self.takes_pictures and hasattr(self.processor.image_processor, "do_image_splitting"):
            self.processor.image_processor.do_image_splitting = False  # it would enlarge each picture to 17 tiles

        special_tokens = {
            index: token.content for index, token in self.tokenizer.added_tokens_decoder.items() if token.special
        }
        self.special_token_ids = list(special_tokens)
        self._special_token_pattern = re.compile("|".join(map(re.escape, special_tokens.values())) or "(?!)")
        self._networks: dict[torch.device, Any] = {}
        self.adapted_networks: dict[tuple, Any] = {}  # filled by `lora.py`
        self.lock = threading.RLock()  # an adapter's weights are swapped into a shared network during each call
        self._encode_cached_picture = lru_cache(_MAX_CACHED_PICTURES)(self._encode_picture)

    def __reduce__(self) -> tuple:
        return _get_shared_model, (self.name, self.revision, self.dtype)

    def _load_component(self, class_name: str, **kwargs: Any) -> Any:
        return load_pretrained(class_name, self.name, self.revision, trust_remote_code=False, **kwargs)

    def get_network(self, device: torch.device) -> Any:
        """Return the frozen network on `device`. On the `meta` device it has only the architecture."""
        if device.type == "meta":
            with device:
                return getattr(import_transformers(), self.class_name).from_config(self.config)
        if device not in self._networks:
            with torch.random.fork_rng(devices=[]):  # so that a seeded training does not depend on when this runs
                network, loading_info = self._load_component(
                    self.class_name, dtype=self.dtype, output_loading_info=True
                )
            if missing_keys := loading_info["missing_keys"]:
                raise InputError(f"hf:{self.name} lacks weights such as {min(missing_keys)}, so it would be random")
            with wrap_model_errors(self.name):
                self._networks[device] = network.requires_grad_(False).to(device)
        return self._networks[device]

    # Text

    @cached_property
    def vocabulary(self) -> TokenizerVocabulary:
        """The tokenizer's tokens, which are the actions of a speaker that is being fine-tuned."""
        return TokenizerVocabulary(self.tokenizer)

    def get_end_token_ids(self, device: torch.device) -> list[int]:
        """Return the tokens that end an answer. For a model without a chat template they include line breaks."""
        configured_ids = self.get_network(device).generation_config.eos_token_id
        end_ids = set(configured_ids) if isinstance(configured_ids, list) else {configured_ids}
        end_ids.add(self.tokenizer.eos_token_id)
        if not self.processor.chat_template:
            end_ids.update(self._line_break_ids)
        return sorted(end_ids - {None})

    @cached_property
    def _line_break_ids(self) -> list[int]:
        return [index for index in range(len(self.tokenizer)) if "\n" in self.tokenizer.decode([index])]

    def build_prompt(self, content: str | list[ContentPart]) -> Prompt:
        """Return the prompt of a user's chat message with `content`, whose images are `Picture` objects."""
        parts: list[ContentPart] = [{"type": "text", "text": content}] if isinstance(content, str) else content
        pictures = tuple(part["picture"] for part in parts if "picture" in part)
        parts = [part | {"text": self._escape_text(part["text"])} if "text" in part else part for part in parts]
        return Prompt(self._render_text_before_answer(parts).rstrip(" "), pictures)

    def encode_answer(self, text: str) -> list[int]:
        """Return the token ids of `text` as they follow a prompt, without an end token."""
        answer = self._answer_prefix + self._escape_text(" ".join(text.split()))
        # Some tokenizers add a space at the start of a text, so the answer is encoded after another character.
        anchor = ":" if self._answer_prefix else "\n"
        anchor_length = len(self.tokenizer.encode(anchor, add_special_tokens=False))
        return self.tokenizer.encode(anchor + answer.rstrip(), add_special_tokens=False)[anchor_length:]

    @cached_property
    def _answer_prefix(self) -> str:
        """The space that the chat template puts before an answer, if any. It belongs to the answer's first token."""
        return " " if self._render_text_before_answer([{"type": "text", "text": "?"}]).endswith(" ") else ""

    def _render_text_before_answer(self, parts: list[ContentPart]) -> str:
        """Return the text of a conversation up to the model's answer to `parts`."""
        if not self.processor.chat_template:
            texts = [part["text"] if "text" in part else self.processor.image_token for part in parts]
            return f"{self.tokenizer.bos_token or ''}{''.join(texts)}\nAnswer: "
        contents = {"user": parts, "assistant": [{"type": "text", "text": _ANSWER_MARKER}]}
        conversation = [
            {"role": role, "content": content if self.takes_pictures else content[0]["text"]}
            for role, content in contents.items()
        ]
        with wrap_model_errors(self.name):
            text = self.processor.apply_chat_template(conversation, tokenize=False, enable_thinking=False)
        return text.rpartition(_ANSWER_MARKER)[0]

    def _escape_text(self, text: str) -> str:
        """Insert a space into each special token in `text`, such as `<|im_end|>`, so that it is read as plain text."""
        return self._special_token_pattern.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)

    # Pictures

    def get_picture_key(self, prompt: Prompt) -> tuple:
        """Return a value that is equal for prompts that are the same up to the end of their last picture."""
        if not prompt.pictures:
            return ()
        return prompt.pictures, prompt.text.rpartition(self.processor.image_token)[0]

    def encode_prompts(self, prompts: Sequence[Prompt], device: torch.device) -> tuple[list[list[int]], dict[str, Any]]:
        """Return the token ids of `prompts`, which have one `get_picture_key`, and the inputs for their pictures."""
        pictures = prompts[0].pictures
        texts = list(dict.fromkeys(prompt.text for prompt in prompts))
        if not pictures:
            token_ids_by_text = dict(zip(texts, self.tokenizer(texts, add_special_tokens=False).input_ids, strict=True))
            return [token_ids_by_text[prompt.text] for prompt in prompts], {}

        token_ids_by_text = {}
        images = [picture.image for picture in pictures]
        for text in texts:
            inputs = self.processor(text=[text], images=[images], add_special_tokens=False, return_tensors="pt")
            token_ids_by_text[text] = inputs.pop("input_ids")[0].tolist()
        inputs.pop("attention_mask", None)
        picture_inputs = self._substitute_cached_features(dict(inputs.to(device)), pictures, device)
        return [token_ids_by_text[prompt.text] for prompt in prompts], picture_inputs

    def _substitute_cached_features(
        self, inputs: dict[str, Any], pictures: Sequence[Picture], device: torch.device
    ) -> dict[str, Any]:
        """Replace the pixels in `inputs` by the features of `pictures`, if the network can take such features.

        The vision encoder takes most of the time, and each picture occurs in several prompts.
        """
        if "mm_encoder_outputs" not in get_signature(self.get_network(device).forward).parameters:
            return inputs
        features = [self._encode_cached_picture(picture, device) for picture in pictures]
        if any(feature is None for feature in features):
            return inputs
        is_tensor = isinstance(features[0], Tensor)
        merged_features = torch.cat(features) if is_tensor else [part for feature in features for part in feature]
        encoder_output = import_transformers().modeling_outputs.BaseModelOutputWithPooling(
            pooler_output=merged_features
        )
        other_inputs = {name: value for name, value in inputs.items() if not name.startswith("pixel_")}
        return other_inputs | {"mm_encoder_outputs": {"image": encoder_output}}

    @torch.no_grad()
    def _encode_picture(self, picture: Picture, device: torch.device) -> Any:
        """Return the features of `picture`, or None if the network needs more from its vision encoder than those."""
        encode_pixels = self.get_network(device).base_model.get_image_features
        inputs = self.processor.image_processor(images=[[picture.image]], return_tensors="pt").to(device)
        arguments = {name: value for name, value in inputs.items() if name in get_signature(encode_pixels).parameters}
        output = encode_pixels(**arguments, return_dict=True)
        is_plain_output = type(output) is import_transformers().modeling_outputs.BaseModelOutputWithPooling
        return output.pooler_output if is_plain_output else None
