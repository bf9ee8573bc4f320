"""LoRA (Hu et al. 2022) from PEFT, as the only parameters of an agent over a shared `LanguageModel`."""

import math
import re
from collections.abc import Callable
from copy import deepcopy
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from refgame.utils.errors import InputError
from refgame.utils.huggingface import import_transformers
from refgame.utils.io import read_tensors, write_tensors

from .language_model import LanguageModel

_META_DEVICE = torch.device("meta")
_WEIGHTS_FILE_NAME = "adapter_model.safetensors"


def build_lora_config(model: LanguageModel, rank: int) -> dict[str, Any]:
    """Return the arguments of PEFT's `LoraConfig` for `rank`, on the attention projections of the text decoder."""
    network = model.get_network(_META_DEVICE)
    decoder_modules = set(network.get_decoder().modules())
    linear_classes = (nn.Linear, import_transformers().Conv1D)
    layers = {
        name: module
        for name, module in network.named_modules()
        if module in decoder_modules and isinstance(module, linear_classes) and re.search("attn|attention", name)
    }
    if not layers:
        raise InputError(f"hf:{model.name} has no attention layers for LoRA to adapt")
    name_patterns = {re.sub(r"(?<=\.)\d+", r"\\d+", re.escape(name)) for name in layers}  # one for all layer indices
    return {
        "r": rank,
        "lora_alpha": 2 * rank,
        "target_modules": "|".join(sorted(name_patterns)),
        "fan_in_fan_out": not any(isinstance(module, nn.Linear) for module in layers.values()),
    }


class LoraAdapter(nn.Module):
    """The weights of one adapter of `model`. `config` is a result of `build_lora_config`. A new one has no effect."""

    def __init__(self, model: LanguageModel, config: dict[str, Any]) -> None:
        super().__init__()
        self.model = model
        self.config = config
        adapted_network = self._get_adapted_network(_META_DEVICE)
        shapes = {name: weight.shape for name, weight in adapted_network.named_parameters() if ".lora_" in name}
        self.names = list(shapes)
        self.weights = nn.ParameterList(torch.zeros(shape) for shape in shapes.values())
        for name, weight in zip(self.names, self.weights, strict=True):
            if ".lora_A." in name:
                nn.init.kaiming_uniform_(weight, a=math.sqrt(5))  # as PEFT does

    def make_forward_function(self, device: torch.device) -> Callable[..., Any]:
        """Return a function that calls the network on `device` with these weights, and takes its keyword arguments."""
        network = self._get_adapted_network(device)
        weights = dict(zip(self.names, self.weights, strict=True))
        return lambda **inputs: torch.func.functional_call(network, weights, (), inputs, tie_weights=False)

    def save_weights(self, directory: Path) -> None:
        """Write the adapter to `directory` in PEFT's format, with the id and revision of the base model."""
        revision = None if Path(self.model.name).is_dir() else self.model.revision
        peft_config = _import_peft().LoraConfig(
            **self.config, task_type="CAUSAL_LM", base_model_name_or_path=self.model.name, revision=revision
        )
        peft_config.save_pretrained(directory)
        weights = {key: weight.detach() for key, weight in zip(self._list_stored_keys(), self.weights, strict=True)}
        write_tensors(directory / _WEIGHTS_FILE_NAME, weights)

    def load_weights(self, directory: Path) -> None:
        """Load the weights that `save_weights` wrote to `directory`."""
        weights = read_tensors(directory / _WEIGHTS_FILE_NAME)
        self.weights.load_state_dict({str(index): weights[key] for index, key in enumerate(self._list_stored_keys())})

    def _list_stored_keys(self) -> list[str]:
        """Return the key of each weight in PEFT's files, which omit the adapter's name."""
        return [f"base_model.model.{name.replace('.default.', '.')}" for name in self.names]

    def _get_adapted_network(self, device: torch.device) -> Any:
        """Return a copy of the network on `device` that has PEFT's layers, and shares all its other tensors."""
        key = device, repr(self.config)
        if key not in self.model.adapted_networks:
            network = self.model.get_network(device)
            shared_tensors = {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())}
            peft = _import_peft()
            with torch.random.fork_rng(devices=[]):  # PEFT initializes weights that are never used
                peft_model = peft.get_peft_model(deepcopy(network, shared_tensors), peft.LoraConfig(**self.config))
            self.model.adapted_networks[key] = peft_model.get_base_model().eval()
        return self.model.adapted_networks[key]


def _import_peft() -> ModuleType:
    try:
        import peft
    except ImportError:
        raise InputError("training a Hugging Face model requires the peft package: pip install peft") from None
    return peft
