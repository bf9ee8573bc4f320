"""The RLlib learner of the `Success` algorithm."""

from typing import Any

import numpy as np
import torch
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME, WEIGHTS_SEQ_NO
from torch import Tensor, distributed

from refgame.experiments.ray_internals import NoDDPMixin
from refgame.experiments.rl.batch import RolloutBatch
from refgame.experiments.rl.finetune_setup import FinetuneSetup
from refgame.experiments.rl.losses import compute_pair_loss, set_backward_mode
from refgame.experiments.rl.population import get_module_id, get_module_role
from refgame.experiments.supervised.trainer import use_torch_seed


class SuccessLearner(NoDDPMixin, TorchLearner):
    """A learner that computes one joint loss for each pair of a speaker and a listener.

    A pair's batch is keyed by the module id of its speaker, or of its listener if the speaker is not trained. The
    batch's column `listener_index` holds the listener's index in the population.
    """

    config: Any

    def build(self) -> None:
        """Load a copy of the setup, and build the modules and the optimizers."""
        self.finetune_setup: FinetuneSetup = self.config.finetune_setup.load_copy()
        super().build()
        self.finetune_setup.to(self.device)

    def configure_optimizers_for_module(self, module_id: Any, config: Any = None) -> None:
        """Register an AdamW optimizer for `module_id`, with the learning rate or schedule `config.lr`."""
        parameters = self.get_parameters(self.module[module_id])
        weight_decay = self.finetune_setup.weight_decay
        optimizer = torch.optim.Adam(parameters, weight_decay=weight_decay, decoupled_weight_decay=True, fused=True)
        self.register_optimizer(
            module_id=module_id, optimizer=optimizer, params=parameters, lr_or_lr_schedule=config.lr
        )

    def update(self, *args: Any, **kwargs: Any) -> Any:
        """Run RLlib's update with PyTorch seeded by the timestep, so that a resumed run draws the same values."""
        timestep = kwargs["timesteps"][NUM_ENV_STEPS_SAMPLED_LIFETIME]
        rng = np.random.default_rng([self.finetune_setup.settings.seed, timestep])
        with use_torch_seed(int(rng.integers(2**62))):
            return super().update(*args, **kwargs)

    def compute_loss_for_module(self, *, module_id: Any, batch: Any, **kwargs: Any) -> Tensor:
        """Return the loss of the pair whose `batch` is keyed by `module_id`."""
        setup = self.finetune_setup
        agents_by_role: dict[str, Any] = {"speaker": setup.speaker, "listener": setup.listener}
        listener_id = get_module_id("listener", int(batch["listener_index"][0]))
        for agent_id in (module_id, listener_id):
            if agent_id in self.module:
                agents_by_role[get_module_role(agent_id)] = set_backward_mode(self.module[agent_id].agent)
        rollouts = RolloutBatch.from_tensors(batch)
        return compute_pair_loss(setup, agents_by_role["speaker"], agents_by_role["listener"], rollouts)

    def compute_gradients(self, loss_per_module: dict[Any, Tensor], **kwargs: Any) -> dict[Any, Tensor]:
        """Backpropagate `loss_per_module`, and return the gradients averaged over all learner workers."""
        super().compute_gradients(loss_per_module, **kwargs)
        if self.config.num_learners > 1:
            self._average_gradients()
        return {parameter: parameter.grad for parameter in self._list_parameters() if parameter.grad is not None}

    def apply_gradients(self, gradients_dict: dict[Any, Tensor]) -> None:
        """Step the optimizers with the clipped gradients in `gradients_dict`, unless their norm is not finite."""
        if not torch.nn.utils.get_total_norm(gradients_dict.values()).isfinite():
            return
        for parameter, gradient in gradients_dict.items():
            parameter.grad = gradient
        for module_id, _ in self.module.items():
            self.get_optimizer(module_id).step()

    def set_state(self, state: Any) -> None:
        """Restore `state`, even if it is older than the current weights."""
        # Sequence number 0 forces the load. Otherwise RLlib would combine newer weights with the older optimizer state.
        super().set_state(state | {WEIGHTS_SEQ_NO: 0})

    def replace_agent(self, module_id: str, serial_number: int) -> None:
        """Load the weights of the new agent `serial_number` into `module_id`, and clear its optimizer state."""
        new_agent = self.finetune_setup.create_learner(get_module_role(module_id), serial_number)
        self.module[module_id].agent.load_state_dict(new_agent.state_dict())
        self.get_optimizer(module_id).state.clear()

    def _list_parameters(self) -> list[Tensor]:
        """Return the parameters of all modules. In a `TorchLearner`, each is also its key in a gradient dictionary."""
        return [parameter for _, module in self.module.items() for parameter in self.get_parameters(module)]

    def _average_gradients(self) -> None:
        """Average the gradients over all learner workers in one all-reduce. A missing gradient counts as zero."""
        parameters = [parameter for parameter in self._list_parameters() if parameter.requires_grad]
        gradients = [
            torch.zeros_like(parameter) if parameter.grad is None else parameter.grad for parameter in parameters
        ]
        flat_gradients = torch.cat([gradient.flatten() for gradient in gradients])
        distributed.all_reduce(flat_gradients)
        gradient_sums = flat_gradients.split([parameter.numel() for parameter in parameters])
        for parameter, gradient_sum in zip(parameters, gradient_sums, strict=True):
            parameter.grad = gradient_sum.view_as(parameter) / self.config.num_learners
