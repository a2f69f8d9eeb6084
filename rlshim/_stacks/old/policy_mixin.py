"""The first base of each torch Policy: it hands RLlib's loss the rows that give true targets."""

from __future__ import annotations

import contextlib
import functools
import math
from collections import defaultdict
from typing import Any, Callable, Iterator

import numpy as np
import torch
from ray.rllib.models.torch.torch_action_dist import TorchCategorical
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.policy.view_requirement import ViewRequirement

from rlshim._helpers import replaced
from rlshim._hooks import Order, hooked
from rlshim._learning import targets
from rlshim._learning.memory import note_first_numbers
from rlshim._learning.modes import keep_evaluating
from rlshim._learning.updates import Updates
from rlshim._models.network import reachable_entropy
from rlshim._releases.settings import native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.corrections import Correction, note_run
from rlshim._stacks.extra_losses import ExtraLoss, Rows, extra_loss_in
from rlshim._stacks.mixing import mend_optimizer
from rlshim._stacks.model_v2_mode import tell_mode
from rlshim._stacks.old.guests import with_guests_keys
from rlshim._stacks.old.learners_values import (
    NEXT_VALUES,
    can_use_learners_values,
    with_learners_values,
)
from rlshim._stacks.old.quick_acting import (
    UncheckedCategorical,
    can_act_quickly,
    quick_actions,
    values_of,
)
from rlshim._stacks.old.rewards import GOES_ON, mark_the_end, rewrite_rewards, with_marks
from rlshim._stacks.old.time_limits import TERMINATEDS, unflag_time_limit
from rlshim._stacks.old.wrapped_model import set_head_activations
from rlshim._stacks.progress import diverged, normalizes_values, spec_in
from rlshim._stacks.state import RunnerClock
from rlshim._storing import stored
from rlshim._types import Array, Batch, Module, RLlibConfig, Settings, Space

_ON_POLICY = ("PPO", "APPO", "IMPALA")


@stored
class PolicyMixin:
    rlshim_algorithm: str
    config: Settings
    model: Module
    model_gpu_towers: list[Module]
    view_requirements: Settings
    _lock: Any
    _loaded_batches: list[list[SampleBatch]]
    global_timestep: int
    batch_divisibility_req: int
    dist_class: Any
    action_space: Space
    rlshim_clock: RunnerClock | None = None  # of env steps; RLlib's counts this policy's rows
    rlshim_has_updated = False
    rlshim_policy_id: str | None = None
    _is_built = _acts_quickly = _uses_learners_values = _skips_values = False

    def __init__(
        self, observation_space: Space, action_space: Space, config: RLlibConfig, **more: Any
    ) -> None:
        config = with_guests_keys(config)
        self.config = config  # IMPALA's schedules read it too early on some releases
        super().__init__(observation_space, action_space, config, **more)  # type: ignore[call-arg]
        self.finish_build()
        for model in self._models():
            set_head_activations(model)
            tell_mode(model)
        has_connectors = PROFILE.connects_policies and self.config.get("enable_connectors", True)
        if has_connectors and callable(self.config.get("observation_filter")):
            from rlshim._stacks.old.own_filter import connect_with_own_filter

            connect_with_own_filter(self)

    def _models(self) -> list[Module]:
        return [self.model, *self.model_gpu_towers, *getattr(self, "target_models", {}).values()]

    @property
    def _is_asynchronous(self) -> bool:
        return self.rlshim_algorithm in ("APPO", "IMPALA")

    @property
    def _uses_vtrace(self) -> bool:
        return self._is_asynchronous and self.config["vtrace"]

    @property
    def _lambda(self) -> float:
        return self.config["lambda"] if self.rlshim_algorithm == "APPO" else 1.0

    def finish_build(self) -> None:
        self._is_built = True
        # Checkpoints keep the numbers of a defaultdict.
        self.rlshim_value_scales: dict[str, float] = defaultdict(float)
        self.rlshim_updates = Updates(self.rlshim_value_scales, "", self.rlshim_algorithm)
        self._normalizes = normalizes_values(self.config)
        if self.rlshim_algorithm in ("DQN", "SAC", "APPO") and not self.config.get("noisy"):
            for target in getattr(self, "target_models", {}).values():
                keep_evaluating(target)
        if self.dist_class is TorchCategorical and self.rlshim_algorithm in _ON_POLICY:
            self.dist_class = UncheckedCategorical
        if self._is_asynchronous:
            self.batch_divisibility_req = 1  # or RLlib pads batches with rows that it learns from
        self._spec = spec_in(self.config)
        self._changes_rewards = self._spec is not None and self._spec.changes_rewards
        self._extra_losses = [
            extra_loss_in(tower, self.action_space, self.config) for tower in self.model_gpu_towers
        ]
        self._acts_quickly = can_act_quickly(self)
        if self._acts_quickly and self._uses_vtrace and not PROFILE.vtrace_keeps_next_values:
            self._uses_learners_values = can_use_learners_values(self)
        self._ask_for_columns()
        note_first_numbers(self)

    def _ask_for_columns(self) -> None:
        """RLlib has dropped those that its own loss does not read."""
        views, has_extra_loss = self.view_requirements, any(self._extra_losses)

        def ask(name: str, *source: Any, is_learnt_from: bool, **options: Any) -> None:
            options.update(used_for_compute_actions=False, used_for_training=False)
            views.setdefault(name, ViewRequirement(*source, **options))
            views[name].used_for_training |= is_learnt_from

        if self._uses_vtrace or has_extra_loss or self._changes_rewards:
            ask("new_obs", "obs", views["obs"].space, shift=1, is_learnt_from=has_extra_loss)
        if has_extra_loss or self._changes_rewards:
            ask("rewards", is_learnt_from=True)
        if self._changes_rewards:
            ask("infos", is_learnt_from=False)
        has_values = self.rlshim_algorithm in _ON_POLICY and "vf_preds" in views
        if (has_values or self._uses_vtrace) and not self._uses_learners_values:
            ask("vf_preds", is_learnt_from=True)
        adapters = self._spec and self._spec.adapter_config
        is_recorded = adapters and (adapters.output or adapters.for_evaluation().output)
        if is_recorded and self.rlshim_algorithm != "DQN":
            ask("action_logp", is_learnt_from=True)

    def get_weights(self) -> dict[str, Array]:
        """On a CPU, RLlib's arrays are the weights themselves, and move on with them."""
        return {name: np.copy(x) for name, x in super().get_weights().items()}  # type: ignore[misc]

    def set_state(self, state: Settings) -> None:
        """Some releases fail on the options that a later torch leaves at None."""
        optimizers = [
            {**each, "param_groups": list(map(_without_unset, each["param_groups"]))}
            for each in state.get("_optimizer_variables") or ()
        ]
        super().set_state({**state, "_optimizer_variables": optimizers})  # type: ignore[misc]
        for optimizer in self._optimizers:  # type: ignore[attr-defined]
            mend_optimizer(optimizer)

    def _initialize_loss_from_dummy_batch(self, *args: Any, **kwargs: object) -> None:
        """RLlib splits those rows into four sequences, whether or not four divides them."""
        for model in self._models():
            tell_mode(model)
        rows = 4 * max(self.batch_divisibility_req, 8)
        with self._reading_runs_of(1), replaced(self.config, train_batch_size=rows):
            super()._initialize_loss_from_dummy_batch(*args, **kwargs)  # type: ignore[misc]

    # In the env runner

    def compute_actions_from_input_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Only the sampler gives episodes. Other callers get the values too."""
        with self._lock:
            self._skips_values = self._uses_learners_values and bool(kwargs.get("episodes"))
            try:
                return super().compute_actions_from_input_dict(*args, **kwargs)  # type: ignore[misc]
            finally:
                self._skips_values = False

    def _compute_action_helper(
        self,
        input_dict: Batch,
        state_batches: Array,
        seq_lens: Array,
        explore: Any,
        timestep: object,
    ) -> Any:
        timestep = self.rlshim_clock.now() if self.rlshim_clock else timestep
        if self._acts_quickly:
            with self._lock:
                return quick_actions(self, input_dict, explore, timestep, self._skips_values)
        return super()._compute_action_helper(  # type: ignore[misc]
            input_dict, state_batches, seq_lens, explore, timestep
        )

    def extra_action_out(self, *args: Any, **kwargs: object) -> dict[str, Array]:
        outputs = super().extra_action_out(*args, **kwargs)  # type: ignore[misc]
        if self._uses_vtrace and "vf_preds" not in outputs:
            return {**outputs, "vf_preds": self.model.value_function()}
        return outputs

    def postprocess_trajectory(
        self, sample_batch: SampleBatch, *args: Any, **kwargs: object
    ) -> Any:
        """RLlib calls it with one agent's rows, up to its ending or the end of the fragment."""
        own = super().postprocess_trajectory  # type: ignore[misc]
        postprocess = functools.partial(own, sample_batch, *args, **kwargs)
        if not self._is_built:
            return postprocess()
        note_run(self, Correction.TARGETS)
        if not self._changes_rewards:
            return self._with_true_targets(sample_batch, postprocess)
        with self._lock:
            rewrite_rewards(sample_batch, *args, **kwargs)
        rewards = np.array(sample_batch["rewards"])
        return with_marks(self._with_true_targets(sample_batch, postprocess), rewards)

    def _with_true_targets(self, rows: SampleBatch, postprocess: Callable[[], Any]) -> SampleBatch:
        flags = unflag_time_limit(rows)
        if self.rlshim_algorithm in ("DQN", "SAC"):
            return self._with_n_step_flags(postprocess())
        # A learner thread may be using this very model, which keeps its last input.
        with self._lock, self._bootstrapping():
            if self.model.training:  # that thread has left it so, with dropout on
                self.model.eval()
            batch = postprocess()
            if self._uses_vtrace:
                self._add_vtrace_columns(batch)
        batch[TERMINATEDS] = flags
        return batch

    def _with_n_step_flags(self, batch: SampleBatch) -> SampleBatch:
        n_step, gamma = self.config["n_step"], self.config["gamma"]
        if n_step > 1:
            batch[TERMINATEDS] = targets.flags_for_n_step(batch[TERMINATEDS], n_step, gamma)
        return batch

    def _bootstrapping(self) -> contextlib.AbstractContextManager[None]:
        """Without GAE, RLlib takes 0 for the value of a last observation."""
        is_true = self.config.get("use_gae", True) or not self.config.get("use_critic")
        if is_true and self.rlshim_algorithm != "MARWIL":
            return contextlib.nullcontext()
        return hooked(self, "_value", _true_value, Order.STAND_IN)

    def _value_of(self, **inputs: Any) -> float:
        with torch.no_grad():
            self.model(self._lazy_tensor_dict(SampleBatch(inputs)))  # type: ignore[attr-defined]
            return float(self.model.value_function()[0])

    def _last_value(self, batch: SampleBatch) -> float:
        if self._acts_quickly:
            return values_of(self, batch["new_obs"][-1:])[0]
        inputs = batch.get_single_step_input_dict(self.model.view_requirements, "last")
        return self._value_of(**inputs)

    def _add_vtrace_columns(self, batch: SampleBatch) -> None:
        batch.set_get_interceptor(None)
        mark_the_end(batch)
        if PROFILE.vtrace_keeps_next_values:
            return
        next_values = np.zeros(len(batch), np.float32)
        if not self._uses_learners_values:
            next_values[:-1] = batch["vf_preds"][1:]
        if not batch[TERMINATEDS][-1]:
            next_values[-1] = self._last_value(batch)
        batch[NEXT_VALUES] = next_values

    # In the learner

    def load_batch_into_buffer(self, batch: SampleBatch, buffer_index: int = 0) -> int:
        """If a device would get no rows, each gets them all, which gives the same gradient."""
        towers = len(self.model_gpu_towers)
        if towers > 1 and not all(map(len, batch.timeslices(num_slices=towers))):
            batch = functools.reduce(SampleBatch.concat, [batch] * towers)
        return super().load_batch_into_buffer(batch, buffer_index)  # type: ignore[misc]

    def learn_on_loaded_batch(self, offset: int = 0, buffer_index: int = 0) -> object:
        """The last minibatch also takes the rows that are too few for another one."""
        shards, key = self._loaded_batches[buffer_index], native_key(PROFILE, "minibatch_size")
        rest = (max(map(len, shards), default=0) - offset) * len(shards)
        is_last = self._is_asynchronous or (
            self.rlshim_algorithm == "PPO" and rest < 2 * self.config[key]
        )
        # RLlib would switch dropout on while another thread samples with this model.
        with self._lock, replaced(self.config, **({key: rest} if is_last else {})):
            return super().learn_on_loaded_batch(offset, buffer_index)  # type: ignore[misc]

    def _multi_gpu_parallel_grad_calc(self, sample_batches: list[SampleBatch]) -> object:
        """Every update passes here, with one padded batch of tensors for each device."""
        with self._lock, contextlib.ExitStack() as changes:
            self.rlshim_has_updated = True
            if self._uses_learners_values:
                (model,), (batch,) = self.model_gpu_towers, sample_batches
                changes.enter_context(with_learners_values(model, batch))
            if self.rlshim_algorithm in _ON_POLICY:
                self._note_targets(sample_batches[0])
            for model, batch, extra in zip(
                self.model_gpu_towers, sample_batches, self._extra_losses
            ):
                if extra:  # before V-trace's rewards take the place of the env's
                    add = functools.partial(self._add_extra_loss, extra, _rows_of(batch))
                    changes.enter_context(hooked(model, "custom_loss", add, Order.STAND_IN))
            if self._normalizes:
                coeff = self.rlshim_updates.normalised(self.config["vf_loss_coeff"])
                changes.enter_context(replaced(self.config, vf_loss_coeff=coeff))
            if self._is_asynchronous:
                # Some releases move the schedules only when they send weights to a remote runner.
                self.on_global_var_update({"timestep": self.global_timestep})  # type: ignore[attr-defined]
                length = self._run_length(sample_batches)
                changes.enter_context(self._reading_runs_of(length))
                if self._uses_vtrace:
                    for batch in sample_batches:
                        changes.enter_context(replaced(batch, **self._vtrace_inputs(batch, length)))
            elif self.rlshim_algorithm == "PPO" and PROFILE.clips_change_of_value:
                changes.enter_context(self._capping_squared_errors(sample_batches))
            elif self.rlshim_algorithm == "SAC" and self.config["target_entropy"] in (None, "auto"):
                self._aim_at_reachable_entropy(sample_batches)
            try:
                return super()._multi_gpu_parallel_grad_calc(sample_batches)  # type: ignore[misc]
            except ValueError as error:  # RLlib wraps any error of a loss in this one
                raise (error.__cause__ or error) from None

    def _add_extra_loss(
        self, extra: ExtraLoss, rows: Rows, model: Module, proceed: object, /, losses: Any, _: Batch
    ) -> list[torch.Tensor]:
        total = extra.added_to(losses[0], rows, self.rlshim_updates)
        model.tower_stats["total_loss"] = total
        return [total, *losses[1:]]

    def _note_targets(self, batch: SampleBatch) -> None:
        """The values are those that the env runner has computed. Padding has 0 for all."""

        def column(name: str) -> Array:
            return batch[name].detach().cpu().numpy()

        if self._uses_vtrace:
            values, goes_on = column("vf_preds"), column(GOES_ON) > 0
            rows = column("rewards"), values, column(NEXT_VALUES), goes_on
            returns = targets.advantages(*rows, self.config["gamma"], self._lambda) + values
        elif "value_targets" in batch and "vf_preds" in batch:
            values, returns = column("vf_preds"), column("value_targets")
        else:
            return
        is_real = (values != 0) | (returns != 0)
        self.rlshim_updates.note_targets(returns[is_real], values[is_real])

    def extra_grad_process(self, optimizer: Any, loss: torch.Tensor) -> object:
        """RLlib calls it after the backward pass of each optimizer, and it clips the gradients."""
        if self._is_built:
            self.rlshim_updates.note_loss(loss)
            weights = (x for group in optimizer.param_groups for x in group["params"])
            self.rlshim_updates.note_gradients(x.grad for x in weights)
        return super().extra_grad_process(optimizer, loss)  # type: ignore[misc]

    def apply_gradients(self, gradients: object) -> None:
        updates = self.rlshim_updates
        may_step = updates.may_step()
        # A learner thread would die unseen, so there the fault waits for the iteration's end.
        if updates.fault and self.rlshim_policy_id and not self._is_asynchronous:
            raise diverged(self.rlshim_policy_id, updates.take_fault())
        if not may_step:
            return
        with self._lock, contextlib.ExitStack() as changes:
            if self._normalizes:
                changes.enter_context(updates.normalised_step(self.model, updates.scale))
            super().apply_gradients(gradients)  # type: ignore[misc]

    def has_missed_targets(self) -> bool:
        """Tell whether its loss needs corrected rows, and no update has been given any."""
        is_capped = self.rlshim_algorithm == "PPO" and PROFILE.clips_change_of_value
        return (self._is_asynchronous or is_capped) and not self.rlshim_has_updated

    def _aim_at_reachable_entropy(self, batches: list[SampleBatch]) -> None:
        for model, batch in zip(self.model_gpu_towers, batches):
            if hasattr(model.action_model, "layout"):
                model.target_entropy.data.fill_(
                    reachable_entropy(batch["obs"], model.action_model.layout)
                )

    def _run_length(self, batches: list[SampleBatch]) -> int:
        """The loss reads a batch as runs of equal length: a fragment, or the next that fits."""
        rows = functools.reduce(math.gcd, (len(batch["rewards"]) for batch in batches))
        lengths = range(self.config["rollout_fragment_length"], rows)
        return next((length for length in lengths if rows % length == 0), rows)

    def _reading_runs_of(self, length: int) -> contextlib.AbstractContextManager[None]:
        if not self._is_asynchronous:
            return contextlib.nullcontext()
        return replaced(self.config, rollout_fragment_length=length, vtrace_drop_last_ts=False)

    def _vtrace_inputs(self, batch: SampleBatch, length: int) -> dict[str, Array]:
        runs = len(batch["seq_lens"]) if self.is_recurrent() else len(batch["rewards"]) // length  # type: ignore[attr-defined]
        goes_on = batch[GOES_ON].reshape(runs, -1).clone()
        goes_on[:, -1] = 0
        rewards, flags = targets.for_vtrace(
            batch["rewards"],
            batch[NEXT_VALUES],
            goes_on.flatten(),
            self.config["gamma"],
            self._lambda,
        )
        return {"rewards": rewards, TERMINATEDS: flags}

    @contextlib.contextmanager
    def _capping_squared_errors(self, batches: list[SampleBatch]) -> Iterator[None]:
        """Switch the release's own clipping off, and show it no value beyond the cap."""
        reach = math.sqrt(self.config["vf_clip_param"])
        with replaced(self.config, vf_clip_param=math.inf), contextlib.ExitStack() as changes:
            for model, batch in zip(self.model_gpu_towers, batches):
                near = functools.partial(_near, batch["value_targets"], reach)
                changes.enter_context(hooked(model, "value_function", near, Order.CORRECTION))
            yield


def _rows_of(batch: SampleBatch) -> Rows:
    rewards = batch["rewards"]
    is_real = torch.ones_like(rewards).bool()
    if "state_in_0" in batch:
        lengths = batch["seq_lens"]
        steps = torch.arange(len(rewards) // len(lengths), device=rewards.device)
        is_real = (steps < lengths[:, None]).flatten()
    return Rows(batch["obs"], batch["new_obs"], batch["actions"], rewards, is_real, [], batch)


def _true_value(policy: PolicyMixin, proceed: object, /, **inputs: Any) -> float:
    return policy._value_of(**inputs)


def _near(
    goals: torch.Tensor, reach: float, model: Module, values: Callable[[], torch.Tensor]
) -> torch.Tensor:
    return goals + torch.clamp(values() - goals, -reach, reach)


def _without_unset(options: Settings) -> Settings:
    return {name: value for name, value in options.items() if value is not None}
