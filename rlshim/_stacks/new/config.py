"""Learners, sampling, connectors, replay and exploration, as the new stack's config has them."""

from __future__ import annotations

import dataclasses
import importlib
import math
from typing import Any, Callable, Iterator

from rlshim._codecs.specs import ROLES
from rlshim._helpers import Parameters
from rlshim._releases import settings as table
from rlshim._releases.profile import Profile
from rlshim._releases.rllib_names import ENV_SPACES_KEYS, EPISODE_READERS
from rlshim._releases.settings import STACK_FLAGS, is_stock_buffer
from rlshim._releases.support import CLONING
from rlshim._settings.context import PROFILE, BuildContext, NativeConfig
from rlshim._stacks.interface import BufferRequest, ConfigApi
from rlshim._stacks.mixing import with_mixin
from rlshim._storing import stored
from rlshim._types import AnyEnv, RLlibConfig, Settings
from rlshim.errors import UnsupportedError


class NewConfig(ConfigApi):
    left_to_adapter = ("clip_rewards", "render_env")

    def switch_on(self, config: RLlibConfig, context: BuildContext) -> None:
        if PROFILE.api_stack_method:
            config.api_stack(**dict.fromkeys(STACK_FLAGS, True))
            return
        kind = "multi" if context.multi_agent else "single"
        runners = importlib.import_module(f"ray.rllib.env.{kind}_agent_env_runner")
        config.experimental(_enable_new_api_stack=True)
        config.env_runner_cls = getattr(runners, f"{kind.title()}AgentEnvRunner")

    def required_settings(
        self, settings: Settings, context: BuildContext, *, all_start: bool, recurrent: bool
    ) -> Iterator[tuple[str, object, str]]:
        if recurrent and context.algorithm in ("APPO", "IMPALA") and not PROFILE.recurrent_vtrace:
            raise UnsupportedError(
                f"{context} does not learn with a recurrent policy. Choose "
                f'api_stack("old") or PPO, or use Ray {Profile.recurrent_vtrace}.'
            )
        kind = (settings.get("replay_buffer_config") or {}).get("type")
        is_rllibs = getattr(getattr(kind, "sample", None), "__module__", "").startswith("ray.")
        is_users = recurrent and settings.get("rl_module_spec")
        keeps_buffer = is_users if is_stock_buffer(kind) else is_rllibs
        if (
            keeps_buffer
            and context.algorithm in ("DQN", "SAC")
            and settings.get("n_step") not in (None, 1)
        ):
            raise UnsupportedError(
                f"With your own buffer class or a recurrent module, {context} draws transitions by "
                'RLlib\'s code, whose n_step targets are wrong. Set n_step=1, or choose api_stack("old").'
            )
        if context.multi_agent and "batch_mode" not in settings:
            why = _why_whole_episodes(settings, context, all_start, recurrent)
            if why:
                yield "batch_mode", "complete_episodes", why
        evaluates_locally = settings.get("evaluation_interval") and not settings.get(
            "evaluation_num_env_runners"
        )
        if evaluates_locally and PROFILE.evaluates_only_remotely:
            yield "evaluation_num_env_runners", 1, "this release cannot evaluate locally"
        has_local_runner = settings.get("create_local_env_runner", True)
        if not has_local_runner and PROFILE.saves_only_with_local_runner:
            yield "create_local_env_runner", True, "this release cannot save without one"

    def check_recurrent_replay(self, settings: Settings, context: BuildContext) -> None:
        kind = (settings.get("replay_buffer_config") or {}).get("type")
        if not is_stock_buffer(kind):
            remedy = "A recurrent network needs rlshim's own buffer. Remove the type"
            raise context.ignores("replay_buffer_config['type']", kind, remedy)

    def add_mixins(self, config: RLlibConfig, context: BuildContext) -> None:
        from rlshim._stacks.new.learner_mixin import LearnerMixin

        config._learner_class = with_mixin(LearnerMixin, config.learner_class)

    def set_learners(
        self, native: NativeConfig, learners: int, gpus: float, gpus_each: float
    ) -> None:
        if gpus > 1 and not gpus_each and not learners:
            learners = int(gpus)  # a learner drives one GPU
        each = gpus_each or gpus / max(learners, 1)
        is_async = native.context.algorithm in ("APPO", "IMPALA")
        if is_async and PROFILE.needs_remote_cpu_learner and not each:
            learners = max(learners, 1)
        each = int(each) if each == int(each) else each
        native.pending.update(num_learners=learners, num_gpus_per_learner=each, num_gpus=0)

    def stock_buffer(self, native: NativeConfig, request: BufferRequest) -> Settings:
        weights = dict(request.priorities or {})
        floor = weights.pop("prioritized_replay_eps", None)
        if floor not in (None, table.BUFFER_PRIORITIES["prioritized_replay_eps"]):
            raise native.context.other_stack_only("prioritized_replay_eps", floor)
        kind = ("MultiAgent" if native.context.multi_agent else "") + (
            "Prioritized" if weights else ""
        )
        stock = {"type": f"{kind}EpisodeReplayBuffer", "capacity": request.capacity}
        return {**stock, **weights, **request.options}

    def implied_values(self, settings: Settings, context: BuildContext) -> Settings:
        if context.algorithm != "DQN":
            return {}
        implied = {"hiddens": (settings.get("model_config") or {}).get("head_fcnet_hiddens") or []}
        if settings.get("exploration_config"):
            implied["epsilon"] = table.epsilon_schedule(settings["exploration_config"])
        return implied

    def makes_buffer_class(self, kind: str | type) -> bool:
        return isinstance(kind, type)

    def translate(self, native: NativeConfig) -> None:
        _set_sampling(native)
        _spell_vector_mode(native.pending)
        _set_exploration(native)
        _refuse_old_evaluation(native)
        if native.context.algorithm == "SAC":
            _set_sac_rates(native)
        elif native.context.algorithm == "CQL":  # RLlib refuses its own default of `lr`
            common = native.pending.pop("lr", None)
            for name in table.SAC_RATES:
                native.pending.setdefault(name, common or native.context.default(name))
            _set_sac_rates(native)


def _refuse_old_evaluation(native: NativeConfig) -> None:
    function: Any = native.pending.get("custom_evaluation_function")
    used = function.__code__.co_names if hasattr(function, "__code__") else ()
    readers = [name for name in used if name in EPISODE_READERS]
    if readers:
        raise UnsupportedError(
            f"The custom_evaluation_function calls {readers[0]}, which cannot read the env runners "
            'of the new API stack. Call rlshim.evaluate in it, or choose api_stack("old").'
        )


def _set_sampling(native: NativeConfig) -> None:
    if native.get("minibatch_size") is None and native.context.default("minibatch_size") == "auto":
        del native.pending["minibatch_size"]  # later releases call that default None
    pending, context = native.pending, native.context
    learners = max(pending.get("num_learners", 0), 1)
    if learners > 1 and isinstance(native.get("minibatch_size"), int):  # RLlib's is for each
        pending["minibatch_size"] = max(native.get("minibatch_size") // learners, 1)
    if pending.get("train_batch_size") is not None:
        pending["train_batch_size_per_learner"] = math.ceil(pending["train_batch_size"] / learners)
    if learners > 1 and context.algorithm in ("APPO", "IMPALA"):
        _give_each_learner_a_sample(native, learners)
    pending.pop("simple_optimizer", None)  # a Learner has one way to step, whatever this says
    records = "output" in native.unchecked and not context.is_dead("output")  # by RLlib's runner
    clones_samples = context.algorithm in CLONING and "input_" not in pending  # as PPO samples
    if (context.algorithm == "PPO" or clones_samples) and not PROFILE.samples_repeatedly:
        from rlshim._stacks.new import full_batch_runners as runners

        multi, single = runners.FullBatchMultiAgentRunner, runners.FullBatchSingleAgentRunner
        if not records:
            pending.setdefault("env_runner_cls", multi if context.multi_agent else single)
    if clones_samples:
        native.keys["dataset_num_iters_per_learner"] = 1
        native.keys.update({"_is_online": True} if context.has("_is_online") else {})
    if pending.get("evaluation_interval") and PROFILE.evaluates_only_async:
        native.keys["enable_async_evaluation"] = True
    _set_connectors(native)


def _spell_vector_mode(pending: Settings) -> None:
    mode = pending.get("gym_env_vectorize_mode")
    if isinstance(mode, str):  # or else it is gymnasium's enum, which each release takes
        spelt = mode.upper() if PROFILE.vector_modes_in_capitals else mode.lower()
        pending["gym_env_vectorize_mode"] = spelt


def _set_exploration(native: NativeConfig) -> None:
    given = native.pending.get("exploration_config") or {}
    if native.context.algorithm != "DQN":
        if native.pending.get("epsilon") == 0.1:  # IMPALA's default, for an optimizer that it lacks
            del native.pending["epsilon"]
        return
    epsilon = native.pending.pop("epsilon", None)
    if given.get("type", "EpsilonGreedy") == "EpsilonGreedy":
        if set(given) - {"type", *table.EPSILON_GREEDY}:
            raise native.context.ignores(
                "exploration_config", given, "Give the schedule as `epsilon`"
            )
        native.pending.pop("exploration_config", None)
        epsilon = table.epsilon_schedule(given) if given else epsilon
    if epsilon is not None:
        native.keys["epsilon"] = epsilon


def _set_sac_rates(native: NativeConfig) -> None:
    rates = {name: native.pending.pop(name) for name in table.SAC_RATES if name in native.pending}
    native.keys.update(rates)  # where RLlib has no such settings, the learner's mixin reads them
    if PROFILE.sac_rate_settings:
        native.keys["lr"] = None


def _why_whole_episodes(
    settings: Settings, context: BuildContext, all_start: bool, recurrent: bool
) -> str | None:
    if not PROFILE.cut_keeps_idle_agents:
        return "this release loses the data of idle agents when it cuts an episode"
    if recurrent:
        return "a recurrent policy fails on a cut episode in which an agent is idle"
    if not is_stock_buffer((settings.get("replay_buffer_config") or {}).get("type")):
        if not all_start:
            return "RLlib's buffers fail on cut episodes in which agents join late or take turns"
    return None


def _give_each_learner_a_sample(native: NativeConfig, learners: int) -> None:
    """RLlib deals out whole samples, and skips the update if a learner gets none."""
    share = math.ceil(native.get("train_batch_size") / learners)
    envs, length = native.get("num_envs_per_env_runner"), native.get("rollout_fragment_length")
    if length == "auto":
        samples = math.ceil(max(native.get("num_env_runners"), 1) / learners)
        length = native.pending["rollout_fragment_length"] = math.ceil(share / (envs * samples))
    native.pending["train_batch_size_per_learner"] = max(share, envs * length)


def _set_connectors(native: NativeConfig) -> None:
    """The new stack does not read `observation_filter`."""
    pending, multi_agent = native.pending, native.context.multi_agent
    kind = pending.pop("observation_filter", "NoFilter")
    if kind not in ("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter"):
        raise native.context.other_stack_only("observation_filter", kind)
    for name, filters in (
        ("env_to_module_connector", kind != "NoFilter"),
        ("module_to_env_connector", False),
    ):
        if filters or callable(pending.get(name)):
            pending[name] = ConnectorFactory(multi_agent, pending.get(name), filters)


@stored
@dataclasses.dataclass
class ConnectorFactory:
    """Makes the user's own connectors, then the observation filter if there is to be one."""

    multi_agent: bool
    users: Callable[..., Any] | None
    filters: bool = True

    def __call__(self, env: AnyEnv = None, spaces: Any = None, device: object = None) -> list[Any]:
        made = self._users_connectors(env, spaces, device) if self.users else []
        connectors = list(made) if isinstance(made, (list, tuple)) else [made]
        if self.filters:
            from rlshim._stacks.new.mean_std_filter import MeanStdFilter

            connectors.append(MeanStdFilter(multi_agent=self.multi_agent))
        return connectors

    def _users_connectors(self, env: AnyEnv, spaces: Any, device: object) -> Any:
        """Earlier releases pass the env alone, and factories written for them take no more."""
        assert self.users is not None
        if spaces is None and env is not None:
            own = (
                getattr(env, f"single_{r}_space", None) or getattr(env, f"{r}_space") for r in ROLES
            )
            spaces = dict.fromkeys(ENV_SPACES_KEYS, tuple(own))
        return _call_with_leading(self.users, env, spaces, device)


def _call_with_leading(function: Callable[..., Any], *arguments: object) -> Any:
    parameters = Parameters(function)
    count = len(arguments) if parameters.takes_any_positional else len(parameters.positional)
    binds = (
        i for i, p in enumerate(parameters.positional) if i and p.default not in (p.empty, None)
    )
    return function(*arguments[: min(count, next(binds, count))])
