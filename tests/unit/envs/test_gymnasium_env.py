"""The single and the batched Gymnasium environments."""

from copy import deepcopy

import gymnasium
import numpy as np
import pytest
from fakes import LongMessageAgent
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

import refgame.envs  # noqa: F401  (registers the environments)
from refgame.agents import load_speaker
from refgame.experiments import play
from refgame.games import InputError, load_game

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the style advice of Gymnasium's checker

SPEAKER_ENV_ID = "refgame/ColorsSpeaker-v0"
LISTENER_ENV_ID = "refgame/ColorsListener-v0"
CHANNEL_VALUE_WORDS = [f"{channel}{value:02x}" for channel in "rgb" for value in range(256)]


class ChannelValueSpeaker:
    """Sends the target's RGB values as three of `CHANNEL_VALUE_WORDS`."""

    def speak(self, candidates, target):
        hex_code = candidates[target]
        return f"r{hex_code[1:3]} g{hex_code[3:5]} b{hex_code[5:]}"


def decode_target_index(observation):
    """Return the index of the candidate that a message of `ChannelValueSpeaker` describes."""
    rgb = (observation["message"][..., None, :3] - 1) % 256 / 255
    return np.abs(observation["candidates"] - rgb).sum(-1).argmin(-1)


def convert_to_builtins(value):
    """Return `value` with its nested arrays and tuples converted to lists."""
    if isinstance(value, dict):
        return {key: convert_to_builtins(item) for key, item in value.items()}
    if isinstance(value, tuple | list) or np.ndim(value):
        return [convert_to_builtins(item) for item in value]
    return value


@pytest.mark.parametrize("vectorization", ["native", "sync"])
@pytest.mark.parametrize("autoreset_mode", list(AutoresetMode))
def test_perfect_listener_always_succeeds(vectorization, autoreset_mode):
    kwargs = {"autoreset_mode": autoreset_mode}
    if vectorization == "sync":
        kwargs = {"vectorization_mode": "sync", "vector_kwargs": kwargs}
    envs = gymnasium.make_vec(
        LISTENER_ENV_ID, 4, partner=ChannelValueSpeaker(), vocabulary=CHANNEL_VALUE_WORDS, **kwargs
    )
    observation, _ = envs.reset(seed=0)
    rewards = []
    successes = []
    for _ in range(10):
        observation, reward, terminated, _, info = envs.step(decode_target_index(observation))
        rewards += reward[terminated].tolist()
        successes += list(info.get("final_info", info).get("success", []))
        if autoreset_mode == AutoresetMode.DISABLED:
            observation, _ = envs.reset(options={"reset_mask": terminated})

    episode_count = 20 if autoreset_mode == AutoresetMode.NEXT_STEP else 40  # there, every second step is a reset
    assert rewards == [1] * episode_count
    assert successes == [1] * episode_count


def test_record_episode_statistics_reports_correct_returns_by_default():
    envs = gymnasium.make_vec(LISTENER_ENV_ID, 4, partner=ChannelValueSpeaker(), vocabulary=CHANNEL_VALUE_WORDS)
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
    observation, _ = envs.reset(seed=0)
    for _ in range(10):
        observation, *_ = envs.step(decode_target_index(observation))
        assert observation in envs.observation_space
    assert list(envs.return_queue) == [1] * 20


def test_flattened_observation_is_in_its_space():
    envs = gymnasium.wrappers.vector.FlattenObservation(gymnasium.make_vec(LISTENER_ENV_ID, 4, max_words=1))
    envs.reset(seed=0)
    observation, *_ = envs.step([0, 0, 0, 0])
    assert observation in envs.observation_space


@pytest.mark.slow
@pytest.mark.parametrize("env_id", [LISTENER_ENV_ID, SPEAKER_ENV_ID])
@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
def test_seeds_masks_and_info_match_sync_vector_env(env_id, autoreset_mode):
    batched_envs = gymnasium.make_vec(env_id, 3, autoreset_mode=autoreset_mode, max_words=2)
    sync_envs = gymnasium.make_vec(env_id, 3, "sync", {"autoreset_mode": autoreset_mode}, max_words=2)
    batched_envs.action_space.seed(0)
    actions = [batched_envs.action_space.sample() for _ in range(5)]
    reset_mask = np.array([True, False, True])

    def record_outputs(envs):
        outputs = [
            envs.reset(seed=[7, 3, 7]),
            envs.step(actions[0]),
            envs.reset(options={"reset_mask": reset_mask.copy()}),
            envs.step(actions[1]),
            envs.step(actions[2]),
            envs.reset(seed=[1, 2, None], options={"reset_mask": reset_mask.copy()}),
            envs.step(actions[3]),
            envs.step(actions[4]),
        ]
        return convert_to_builtins(outputs)

    assert record_outputs(batched_envs) == record_outputs(sync_envs)


@pytest.mark.slow
def test_sync_and_async_vector_envs_return_equal_observations():
    def record_observations(vectorization_mode, vector_kwargs):
        env_id = f"refgame.envs:{LISTENER_ENV_ID}"
        envs = gymnasium.make_vec(env_id, 2, vectorization_mode, vector_kwargs, decoding="sample")
        observations = [envs.reset(seed=3)[0]]
        observations += [envs.step([0, 1])[0] for _ in range(4)]
        envs.close()
        return observations

    assert data_equivalence(record_observations("sync", {}), record_observations("async", {"context": "spawn"}))


@pytest.mark.slow
def test_single_env_plays_the_rounds_of_the_batched_env():
    batched_observation, _ = gymnasium.make_vec(LISTENER_ENV_ID, 40, partner="s1").reset(seed=5)
    env = gymnasium.make(LISTENER_ENV_ID, partner="s1")
    observations = [env.reset(seed=5)[0]]
    observations += [env.reset()[0] for _ in range(39)]
    for key, expected in batched_observation.items():
        assert np.array_equal([observation[key] for observation in observations], expected)


def test_messages_of_a_mutated_text_partner_are_not_stale():
    class MutableSpeaker:
        word = "red"

        def speak(self, candidates, target):
            return self.word

    partner = MutableSpeaker()
    env = gymnasium.make(LISTENER_ENV_ID, partner=partner, max_words=1)
    for _ in range(20):
        env.reset()
    partner.word = "olive"
    _, info = env.reset()
    assert info["message"] == "olive"


def test_messages_of_a_mutated_network_partner_are_not_stale():
    partner = load_speaker("s0", load_game("colors"))
    env = gymnasium.make(LISTENER_ENV_ID, partner=partner, max_words=1)
    for _ in range(20):
        env.reset()
    partner.output.bias.data[partner.vocabulary.index["olive"]] = 1000
    _, info = env.reset()
    assert info["message"] == "olive"


@pytest.mark.parametrize(("settings", "min_word_count", "is_truncated"), [({}, 17, False), ({"max_words": 3}, 3, True)])
def test_text_partners_message_is_truncated_only_with_max_words(settings, min_word_count, is_truncated):
    observation, info = gymnasium.make(LISTENER_ENV_ID, partner=LongMessageAgent(), **settings).reset(seed=0)
    assert (observation["message"] != 0).sum() >= min_word_count
    assert info["message"].startswith("Well, it's")
    assert info["message"].startswith(LongMessageAgent.message_prefix) != is_truncated


@pytest.mark.slow
@pytest.mark.data("colors")
def test_human_partners_messages_are_not_truncated():
    envs = gymnasium.make_vec(LISTENER_ENV_ID, 2000, partner="human")
    observation, info = envs.reset(seed=0)
    expected_lengths = [len(envs.core.game.tokenize(text)) for text in info["message"]]
    assert (observation["message"] != 0).sum(-1).tolist() == expected_lengths
    assert max(expected_lengths) > 12


def test_later_calls_do_not_mutate_returned_values():
    envs = gymnasium.make_vec(LISTENER_ENV_ID, 3)
    outputs = [envs.reset(seed=0), envs.step([0, 1, 2])]
    expected = deepcopy(outputs)
    envs.step([0, 0, 0])
    envs.reset()
    assert data_equivalence(outputs, expected)


def test_reset_does_not_reveal_the_target_to_the_listener():
    observation, info = gymnasium.make(LISTENER_ENV_ID).reset(seed=0)
    assert set(observation) == {"candidates", "message"}
    assert set(info) == {"message"}


def test_speaker_reward_is_success_minus_word_cost(colors):
    channel_names = ["red", "green", "blue"]

    class StrongestChannelSpeaker:
        def speak(self, candidates, target):
            rgb = list(bytes.fromhex(candidates[target][1:]))
            return channel_names[np.argmax(rgb)]

    envs = gymnasium.make_vec(SPEAKER_ENV_ID, 3000, partner="l0", word_cost=0.1)
    observation, _ = envs.reset(seed=0)
    strongest_channels = observation["candidates"][range(3000), observation["target"]].argmax(-1)
    channel_tokens = np.array([envs.words.index(name) for name in channel_names])
    actions = np.zeros((3000, 12), dtype=int)
    actions[:, 0] = channel_tokens[strongest_channels]
    actions[:, 2] = 5  # follows the end of the message, so it has no cost
    _, reward, _, _, info = envs.step(actions)

    assert np.allclose(reward, info["success"] - 0.1)
    expected_success = play(colors, StrongestChannelSpeaker(), "l0", judges=False)["success"]
    assert info["success"].mean() == pytest.approx(expected_success, abs=0.04)


def test_vocabulary_unknown_to_the_default_partner_is_rejected():
    with pytest.raises(InputError, match="vocabulary.*partner="):
        gymnasium.make(SPEAKER_ENV_ID, vocabulary=["红", "蓝"])


@pytest.mark.parametrize(
    ("kwargs", "expected_message"),
    [
        ({"speaker": "s1"}, "speaker=.*partner="),
        ({"vocabulary": ["Red"]}, "vocabulary.*'Red'"),
        ({"vocabulary": "red green"}, "vocabulary.*'red green'"),
    ],
)
def test_invalid_keywords_are_rejected(kwargs, expected_message):
    with pytest.raises(InputError, match=expected_message):
        gymnasium.make(LISTENER_ENV_ID, **kwargs)


def test_out_of_range_action_is_rejected():
    env = gymnasium.make(LISTENER_ENV_ID)
    env.reset()
    with pytest.raises(InputError, match="0 to 2"):
        env.step(3)
