"""A `TorchModelV2` as a `Network`, so that it trains where RLlib has no such models any more."""

from __future__ import annotations

from typing import Any, Callable

import torch
import tree
from ray.rllib.models import MODEL_DEFAULTS, ModelCatalog
from ray.rllib.models.modelv2 import ModelV2
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.rllib.policy.sample_batch import SampleBatch

from rlshim._codecs.gym_spaces import with_plain_sizes
from rlshim._codecs.specs import Layout, leaves_in, map_leaves, spec_of
from rlshim._models.network import NEVER_Q, Network, unpacked
from rlshim._old_api.model_options import resolved
from rlshim._settings.names import older_model_keys
from rlshim._stacks.extra_losses import Rows
from rlshim._stacks.model_v2_mode import tell_mode
from rlshim._storing import stored
from rlshim._types import Settings, Space
from rlshim.errors import ConfigError, UnsupportedError

_MASKED = -3.4e38  # RLlib's FLOAT_MIN, which its old stack reads as a forbidden action
_FOR_LOSSES = """rewards terminateds truncateds action_logp action_dist_inputs advantages
    value_targets weights""".split()
_OLD_STACK = 'Choose api_stack("old")'


def model_class(given: Any) -> type:
    given = resolved(given)
    if not isinstance(given, type):
        raise ConfigError(
            f"custom_model is {given!r:.80}. Give a class, or a name that "
            "ModelCatalog.register_custom_model has been given before the build."
        )
    if not issubclass(given, (torch.nn.Module, TorchModelV2)):  # use_lstm makes a module of it
        raise UnsupportedError(
            f"custom_model {given.__name__} is no torch module. Port it to TorchModelV2."
        )
    return given


@stored
class ModelV2Network(Network):
    takes_vectors, name_in_runner = True, "rlshim_v2"

    def __init__(
        self,
        observation_space: Space,
        num_outputs: int,
        action_space: Space,
        layout: Layout,
        model_config: Settings,
        q_options: Settings | None = None,
    ) -> None:
        super().__init__()
        config, options = {**MODEL_DEFAULTS, **older_model_keys(model_config)}, {}
        if config["use_attention"] or config["custom_action_dist"]:
            name = "use_attention" if config["use_attention"] else "custom_action_dist"
            raise UnsupportedError(f"This API stack has no {name}. {_OLD_STACK}.")
        self._layout, self._q_options, space = layout, q_options, observation_space
        self._leaves = leaves_in(spec_of(space)) if config["_disable_preprocessor_api"] else None
        if self._leaves is None:
            space = ModelCatalog.get_preprocessor_for_space(space, config).observation_space
        if q_options:
            from ray.rllib.algorithms.dqn.dqn_torch_model import DQNTorchModel

            options = {"model_interface": DQNTorchModel, "q_hiddens": q_options["hiddens"]}
            options.update(dueling=q_options["dueling"])
            if q_options["hiddens"]:
                num_outputs, config["no_final_linear"] = [256, *config["fcnet_hiddens"]][-1], True
        self._shape = space.shape
        self.model = ModelCatalog.get_model_v2(
            space, with_plain_sizes(action_space), num_outputs, config, "torch", **options
        )
        tell_mode(self.model)
        self._check_inputs()

    def _check_inputs(self) -> None:
        layout = self._layout
        served = {
            "obs": True,
            "prev_actions": layout.previous_action,
            "prev_rewards": layout.previous_reward,
        }
        wanted = [
            name
            for name, view in self.model.view_requirements.items()
            if view.used_for_compute_actions and not (served.get(name) or name.startswith("state_"))
        ]
        if wanted:
            name = type(self.model).__name__
            raise UnsupportedError(
                f"This API stack cannot give {name} its inputs {wanted}. {_OLD_STACK}."
            )

    @property
    def has_whole_loss(self) -> bool:
        cls = type(self.model)
        return cls.custom_loss is not ModelV2.custom_loss or cls.metrics is not ModelV2.metrics

    def whole_loss(self, loss: torch.Tensor, rows: Rows) -> tuple[torch.Tensor, Settings]:
        """The model is run first, since `custom_loss` often reads what `forward` has kept."""
        axes = rows.rewards.shape

        def flat(column: torch.Tensor) -> torch.Tensor:
            return column.flatten(0, 1) if rows.state else column[rows.is_real]

        names = [x for x in _FOR_LOSSES if x in rows.whole and torch.is_tensor(rows.whole[x])]
        inputs = {name: flat(rows.whole[name]) for name in names}
        inputs["new_obs"] = self._inputs(flat(rows.next_obs).flatten(1).float())["obs"]
        inputs["dones"] = inputs["terminateds"]
        inputs["actions"] = _side_by_side(tree.map_structure(flat, rows.actions))
        vectors = flat(rows.obs).flatten(1).float()
        if rows.state:
            inputs["seq_lens"] = rows.is_real.sum(1)
            inputs.update({f"state_in_{i}": part for i, part in enumerate(rows.state)})
            self.on_vectors(vectors.reshape(*axes, -1), rows.state)
        elif not self.initial_state():
            self.on_vectors(vectors, [])
        batch = SampleBatch({**inputs, **self._inputs(vectors)}, _is_training=True)
        total: Any = sum(tree.flatten(self.model.custom_loss([loss], batch)))
        return total.reshape(()), self.model.metrics()

    def initial_state(self) -> Any:
        return [torch.as_tensor(part) for part in self.model.get_initial_state()] or None

    def on_vectors(
        self, vectors: torch.Tensor, state: list[torch.Tensor], forbidden: None = None
    ) -> tuple[torch.Tensor, Callable[[], Any], list[torch.Tensor]]:
        axes, rows = vectors.shape[:-1], vectors.flatten(0, -2)
        lengths = torch.full(axes[:1], axes[-1], device=vectors.device) if state else None
        batch = SampleBatch(self._inputs(rows), _is_training=self.training)
        outputs, after = self.model(batch, list(state), lengths)
        values = None if self._q_options else self.model.value_function().reshape(axes)
        outputs = self._q_values(outputs) if self._q_options else outputs
        return outputs.reshape(*axes, -1), lambda: values, list(after)

    def _inputs(self, rows: torch.Tensor) -> Settings:
        layout = self._layout
        if self._leaves is None:
            inputs = {"obs": rows[:, : layout.core].reshape(-1, *self._shape)}
        else:
            inputs = {"obs": map_leaves(lambda leaf: unpacked(rows, leaf), self._leaves)}
        before = rows[:, layout.previous]
        if layout.previous_reward:
            inputs["prev_rewards"], before = before[:, -1], before[:, :-1]
        for _, choices, _, _ in layout.previous_action[:1]:
            picks = [part.argmax(1) for part in before.split(list(choices), 1)] if choices else None
            inputs["prev_actions"] = torch.stack(picks, 1).squeeze(1) if picks else before
        return inputs

    def _q_values(self, features: torch.Tensor) -> torch.Tensor:
        assert self._q_options is not None
        scores = self.model.get_q_value_distributions(features)[0]
        forbidden = scores <= _MASKED
        if self._q_options["dueling"]:
            mean = scores.masked_fill(forbidden, 0).sum(1, True) / (~forbidden).sum(1, True).clamp(
                1
            )
            scores = self.model.get_state_value(features) + scores - mean
        return scores.masked_fill(forbidden & ~forbidden.all(1, True), NEVER_Q)


def _side_by_side(actions: Any) -> torch.Tensor:
    """As the old stack keeps nested actions."""
    if torch.is_tensor(actions):
        return actions
    return torch.cat([leaf.reshape(len(leaf), -1).float() for leaf in tree.flatten(actions)], 1)
