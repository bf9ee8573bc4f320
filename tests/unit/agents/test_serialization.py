"""Saving and loading a user's network."""

import torch
from fakes import OneWordSpeaker

from refgame.agents import load_speaker, save_agent


def test_weights_round_trip_exactly(tmp_path, colors):
    speaker = OneWordSpeaker(["red", "blue"])
    save_agent(speaker, tmp_path)
    loaded_speaker = load_speaker(f"fakes.OneWordSpeaker:{tmp_path}", colors)
    assert torch.equal(loaded_speaker.output.weight, speaker.output.weight)
