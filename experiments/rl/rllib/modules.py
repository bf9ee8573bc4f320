"""RLModules that wrap agents: `AgentModule` for `Success`, and actor-critic modules for RLlib's PPO."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ray.rllib.core import Columns
from ray.rllib.core.distribution.distribution import Distribution
from ray.rllib.core.distribution.torch.torch_distribution import TorchCategorical
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from refgame.agents import Decoding
from refgame.agents.base import call_listen, call_score, call_speak
from refgame.agents.compatibility import get_speaker_vocabulary
from refgame.agents.loading import load_agent
from refgame.agents.nn.feature_networks import FeatureEncoder
from refgame.experiments.cluster import PickledObject
from refgame.experiments.rl.finetune_setup import DEFAULT_AGENT_NAMES, require_trainable_network
from refgame.experiments.rl.losses import make_random_dice, set_backward_mode
from refgame.games import Context, InputError, Messages, Vocabulary
from refgame.games.messages import PAD_TOKEN_ID
from refgame.games.rounds import gather_rows

_CRITIC_HIDDEN_SIZE = 64
_MAX_LOG_RATIO = 10  # keeps the KL estimate finite


def pretrained_module(env: Any, agent: Any = None) -> RLModuleSpec:
    """Return a spec that makes an agent the policy of RLlib's PPO, for `config.rl_module(rl_module_spec=...)`.

    Args:
        env: a refgame Gymnasium environment, created with the same arguments as the training environments.
        agent: a network for the role of `env`, by name or as an object; by default `s0` or `l0`.

    >>> spec = pretrained_module(gymnasium.make("refgame/ColorsSpeaker-v0"), "s0")
    """
    core = env.unwrapped.core
    role = "listener" if core.speaker else "speaker"
    network: Any = load_agent(agent or DEFAULT_AGENT_NAMES[role], role, core.game)
    require_trainable_network(network, role)
    if network.is_language_model:
        raise InputError("hf:MODEL reads candidates' names, which observations lack: train it with SuccessConfig")
    if role == "speaker" and getattr(get_speaker_vocabulary(network), "words", None) != core.vocabulary.words:
        raise InputError("the environment's vocabulary is not the speaker's: create it with vocabulary=")
    model_config = {"agent": PickledObject(network), "words": core.words[1:], "max_words": core.max_message_length}
    if role == "listener":
        return RLModuleSpec(ListenerModule, model_config=model_config)
    # The speaker generates at most `limit` words, and an action is padded to `max_words` tokens.
    model_config["limit"] = min(network.get_max_words(core.game), core.max_message_length)
    return RLModuleSpec(SpeakerModule, model_config=model_config)


class AgentModule(TorchRLModule):
    """An RLModule whose attribute `agent` is a copy of the pickled agent in `model_config["agent"]`."""

    def setup(self) -> None:
        """Load the agent in evaluation mode."""
        self.agent = self.model_config["agent"].load_copy().eval()

    def no_sync(self) -> AbstractContextManager:
        """Return a no-op replacement for DDP's `no_sync`. `SuccessLearner` averages the gradients itself."""
        return nullcontext()

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Return no outputs, because the loss calls the agent directly."""
        return {}


class _ActorCriticModule(AgentModule, ValueFunctionAPI):
    """An agent with a randomly initialized value network, which shares no weights with it."""

    def setup(self) -> None:
        """Load the agent, and create the value network."""
        super().setup()
        self.encoder = FeatureEncoder(self.observation_space["candidates"].shape[-1], _CRITIC_HIDDEN_SIZE)
        self.critic = nn.Sequential(nn.GELU(), nn.Linear(_CRITIC_HIDDEN_SIZE, 1))

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        """Return the value `[round]` of each observation in `batch`, from its candidates and a speaker's target."""
        observation = batch[Columns.OBS]
        candidate_embeddings = self.encoder(observation["candidates"])  # [round, candidate, hidden]
        if "target" in observation:
            pooled_embedding = gather_rows(candidate_embeddings, observation["target"].long())
        else:
            pooled_embedding = candidate_embeddings.amax(1)
        return self.critic(pooled_embedding - candidate_embeddings.mean(1))[:, 0]


class ListenerModule(_ActorCriticModule):
    """A listener as a categorical policy over the candidates."""

    def setup(self) -> None:
        """Create the networks, and the vocabulary of the observed tokens."""
        super().setup()
        self.action_dist_cls = TorchCategorical
        self.vocabulary = Vocabulary(self.model_config["words"])

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Return the listener's log probabilities `[round, candidate]` as the logits of the action distribution."""
        observation = batch[Columns.OBS]
        context = Context(observation["candidates"])
        messages = Messages(observation["message"].long()[:, None], self.vocabulary).trim_padding()
        log_probs = call_listen(set_backward_mode(self.agent), context, messages, make_random_dice(context))
        return {Columns.ACTION_DIST_INPUTS: log_probs[:, 0]}

    _forward_train = _forward


class SpeakerModule(_ActorCriticModule):
    """A speaker as a policy whose action is a complete message.

    Decoding is autoregressive, so the module samples actions itself and gives PPO only their log probabilities.
    """

    def setup(self) -> None:
        """Create the networks, and select the action distribution."""
        super().setup()
        self.action_dist_cls = _SampledActionDistribution

    def _forward_inference(self, batch: dict[str, Any], sample: bool = False, **kwargs: Any) -> dict[str, Any]:
        """Return padded messages `[round, word]` as the actions: samples if `sample`, else the speaker's best."""
        context, target = _parse_speaker_observation(batch[Columns.OBS])
        decoding = Decoding(self.model_config["limit"], sample)
        messages = call_speak(set_backward_mode(self.agent), context, target, decoding, make_random_dice(context))
        tokens = messages.tokens[:, 0]
        padding_length = self.model_config["max_words"] - tokens.shape[1]
        return {Columns.ACTIONS: nn.functional.pad(tokens, (0, padding_length))}

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Return sampled actions and their log probabilities."""
        outputs = self._forward_inference(batch, sample=True)
        log_prob = self._forward_train({**batch, **outputs})[Columns.ACTION_DIST_INPUTS]
        return outputs | {Columns.ACTION_DIST_INPUTS: log_prob, Columns.ACTION_LOGP: log_prob[:, 0]}

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Return the log probability `[round, 1]` of each action in `batch`, as the action distribution's input."""
        context, target = _parse_speaker_observation(batch[Columns.OBS])
        tokens = batch[Columns.ACTIONS].long()
        before_padding_mask = (tokens != PAD_TOKEN_ID).cumprod(-1)
        messages = Messages((tokens * before_padding_mask)[:, None], self.agent.vocabulary).trim_padding()
        log_prob = call_score(set_backward_mode(self.agent), context, target, messages, self.model_config["limit"])
        return {Columns.ACTION_DIST_INPUTS: log_prob}


class _SampledActionDistribution(Distribution):
    """A distribution that is represented only by the log probability `[round]` of one action sampled from it."""

    def __init__(self, log_prob: Tensor) -> None:
        self.log_prob = log_prob

    @classmethod
    def from_logits(cls, logits: Tensor, **kwargs: Any) -> _SampledActionDistribution:
        """Create the distribution from `logits [round, 1]`, which are the sampled actions' log probabilities."""
        return cls(logits[..., 0])

    def logp(self, value: Tensor, **kwargs: Any) -> Tensor:
        """Return the stored log probability. `value` must be the sampled action."""
        return self.log_prob

    def entropy(self, **kwargs: Any) -> Tensor:
        """Return the one-sample estimate `-log_prob`, with the score-function gradient of the entropy."""
        surprisal = -self.log_prob.detach()
        advantage = surprisal - surprisal.mean()
        gradient_term = self.log_prob + surprisal  # has the value 0 and the gradient of `log_prob`
        return surprisal + advantage * gradient_term

    def kl(self, other: Any, **kwargs: Any) -> Tensor:
        """Return the one-sample estimate `r - 1 - log r` of KL(self ‖ `other`), where r is the probability ratio."""
        log_ratio = (other.log_prob - self.log_prob).clamp(max=_MAX_LOG_RATIO)
        return log_ratio.exp() - 1 - log_ratio

    def sample(self, **kwargs: Any) -> Any:
        """Raise `NotImplementedError`."""
        raise NotImplementedError("this distribution cannot be sampled: SpeakerModule samples the actions")

    rsample = sample

    @staticmethod
    def required_input_dim(space: Any, **kwargs: Any) -> int:
        """Return 1 for any `space`: the input is a single log probability."""
        return 1


def _parse_speaker_observation(observation: dict[str, Tensor]) -> tuple[Context, Tensor]:
    """Return the context and the target indices `[round]` in a speaker's batched `observation`."""
    return Context(observation["candidates"]), observation["target"].long()
