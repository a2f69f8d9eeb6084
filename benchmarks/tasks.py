"""The standard tasks, and one set of settings for each, as plain RLlib and as rlshim spell them.

The settings and targets follow `rllib/tuned_examples` in Ray's repository. docs/performance.md says
where they differ.
"""

import importlib
from typing import NamedTuple

import numpy as np
from ray import tune
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from side_by_side import FIVE_VALUES, native

import rlshim

gym = importlib.import_module("gymnasium" if FIVE_VALUES else "gym")
PLAYED = {"steps": 0, "episodes": []}  # each episode as the step count at its end, and its return


class Counted(gym.Wrapper):
    """It counts at the env, so neither library's own figures play a part."""

    def __init__(self, name, seed, counts_steps=True):
        super().__init__(gym.make(name))
        self._seed, self._counts_steps, self._earned = seed, counts_steps, 0.0

    def reset(self, **ignored):
        self._earned, seed, self._seed = 0.0, self._seed, None
        if FIVE_VALUES:
            return self.env.reset(seed=seed)
        if seed is not None:
            self.env.seed(seed)
        return self.env.reset()

    def seed(self, seed=None):
        """Both libraries get the same episodes, so their own seeds are ignored."""

    def step(self, action):
        step = self.env.step(action)
        self._earned += float(step[1])
        PLAYED["steps"] += self._counts_steps
        if any(step[2:-1]):
            PLAYED["episodes"].append((PLAYED["steps"], self._earned))
        return step


class WithoutVelocities(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        bounds = env.observation_space.high[::2]
        self.observation_space = gym.spaces.Box(-bounds, bounds, dtype=np.float32)

    def observation(self, observation):
        return np.float32(observation[::2])


class TwoCarts(MultiAgentEnv):
    """Each agent has its own CartPole, and the episode lasts until both have ended."""

    def __init__(self, seed):
        self.carts = {name: Counted("CartPole-v1", seed + i, False) for i, name in enumerate("ab")}
        self._agent_ids, self.agents, self.possible_agents = {"a", "b"}, ["a", "b"], ["a", "b"]
        self.observation_space = self.carts["a"].observation_space
        self.action_space = self.carts["a"].action_space
        if FIVE_VALUES:
            self.observation_spaces = dict.fromkeys(self.carts, self.observation_space)
            self.action_spaces = dict.fromkeys(self.carts, self.action_space)
        self._skip_env_checking = True
        super().__init__()

    def reset(self, **ignored):
        self.ended = set()
        first = {name: cart.reset() for name, cart in self.carts.items()}
        return ({name: x[0] for name, x in first.items()}, {}) if FIVE_VALUES else first

    def step(self, actions):
        PLAYED["steps"] += 1
        steps = {name: self.carts[name].step(action) for name, action in actions.items()}
        columns = [dict(zip(steps, column)) for column in zip(*steps.values())]
        self.ended |= {name for name, step in steps.items() if any(step[2:-1])}
        for flags in columns[2:-1]:
            flags["__all__"] = False
        columns[2]["__all__"] = len(self.ended) == 2
        return tuple(columns)


class Task(NamedTuple):
    algorithm: str
    env: str
    target: float
    most_steps: int
    settings: dict
    model: dict
    envs: int = 10  # in the one env runner
    is_filtered: bool = False
    window: int = 20  # of episodes, whose mean return must reach the target
    framework: str = "torch"


_PPO = {"lr": 3e-4, "num_epochs": 6}
_LINEAR = {"fcnet_hiddens": [32], "fcnet_activation": "linear", "vf_share_layers": True}
_LSTM = {"use_lstm": True, "lstm_cell_size": 64, "max_seq_len": 20, "vf_share_layers": True}
_VTRACE = {"vf_loss_coeff": 0.05, "entropy_coeff": 0.0}
_PENDULUM = {"train_batch_size": 512, "minibatch_size": 64, "lambda_": 0.1, "gamma": 0.95}
_SAC_RATES = {"actor_lr": 2e-4, "critic_lr": 8e-4, "alpha_lr": 9e-4}
_SAC = {
    **{"train_batch_size": 64, "num_steps_sampled_before_learning_starts": 256, "n_step": 3},
    **_SAC_RATES,
}
_DQN = {"n_step": 3, "epsilon": [(0, 1.0), (10_000, 0.02)]}
_ZERO_BIASES = {"fcnet_bias_initializer": "zeros_", "head_fcnet_bias_initializer": "zeros_"}
_SHARED = {"vf_share_layers": True}
TASKS = {
    "ppo-cartpole": Task("PPO", "CartPole-v1", 450, 300_000, {**_PPO, "vf_loss_coeff": 0.01}, _LINEAR),
    "ppo-pendulum": Task("PPO", "Pendulum-v1", -300, 200_000, {**_PPO, **_PENDULUM}, {}, 20, True),
    "ppo-lstm": Task("PPO", "blind", 150, 120_000, {**_PPO, "vf_loss_coeff": 0.05}, _LSTM, 10, True),
    "ppo-two-carts": Task("PPO", "two", 400, 300_000, {**_PPO, "vf_loss_coeff": 0.01}, _LINEAR),
    "appo-cartpole": Task("APPO", "CartPole-v1", 450, 300_000, _VTRACE, _SHARED),
    "impala-cartpole": Task("IMPALA", "CartPole-v1", 450, 300_000, _VTRACE, _SHARED),
    "dqn-cartpole": Task(
        "DQN", "CartPole-v1", 450, 100_000, _DQN,
        {"fcnet_hiddens": [256], "head_fcnet_hiddens": [256], **_ZERO_BIASES}, envs=1, window=5,
    ),
    "sac-pendulum": Task(
        "SAC", "Pendulum-v1", -250, 20_000, _SAC, {"fcnet_activation": "relu"}, envs=1, window=5
    ),
}  # fmt: skip
# RLlib has no tuned settings for these, so they show whether the defaults hold elsewhere.
OTHER_TASKS = {
    "ppo-cartpole-defaults": Task("PPO", "CartPole-v1", 450, 200_000, {"num_epochs": 10}, {}),
    "ppo-acrobot": Task("PPO", "Acrobot-v1", -110, 200_000, _PPO, {"fcnet_hiddens": [64, 64]}),
    "appo-acrobot": Task("APPO", "Acrobot-v1", -110, 200_000, {}, {}),
}


def registered_env(task, seed):
    seeds = iter(range(1000 * seed, 1000 * seed + 1000, 2))

    def make(env_config):
        if task.env == "two":
            return TwoCarts(next(seeds))
        if task.env == "blind":
            return WithoutVelocities(Counted("CartPole-v1", next(seeds)))
        return Counted(task.env, next(seeds))

    name = f"{task.env}-{seed}-counted"
    # Ray pickles a creator, and this way the copy still writes to this process's PLAYED.
    _CREATORS[name] = make
    tune.register_env(name, lambda env_config: _create(name, env_config))
    return name


_CREATORS = {}


def _create(name, env_config):
    return _CREATORS[name](env_config)


def common_settings(task, seed):
    """Return them under today's names. No env runner is remote, so that the envs can be counted."""
    settings = {
        **{"env": registered_env(task, seed), "seed": seed, "framework": task.framework},
        **{"num_env_runners": 0, "num_envs_per_env_runner": task.envs},
        **{"log_level": "ERROR", "log_sys_usage": False, "min_time_s_per_iteration": 0},
        "logger_config": {"type": "ray.tune.logger.NoopLogger"},
    }
    if task.algorithm != "PPO":
        settings["min_sample_timesteps_per_iteration"] = 200 if task.algorithm == "SAC" else 1000
    if task.env == "two":
        settings.update(policies={"a", "b"}, policy_mapping_fn=lambda agent, *_, **__: agent)
    return {**settings, **task.settings}


def with_rlshim(task, seed, stack):
    config = rlshim.AlgorithmConfig(task.algorithm).api_stack(stack)
    config.update_from_dict(common_settings(task, seed)).rl_module(model_config=task.model)
    if task.is_filtered:
        config.env_runners(observation_filter="MeanStdFilter")
    return config.build_algo()


def with_plain_rllib(task, seed, stack):
    settings = common_settings(task, seed)
    if native.RAY < (2, 0):
        return _on_ray_1(task, settings)
    if native.RAY < (2, 47):
        raise SystemExit(
            "Plain RLlib's settings are spelt out for Ray 1.13, and for 2.47 and later."
        )
    name = task.algorithm
    module = importlib.import_module(f"ray.rllib.algorithms.{name.lower()}")
    config = getattr(module, f"{name}Config")()
    if stack == "old":
        config.api_stack(
            enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False
        )
        settings.pop("epsilon", None)  # it is the default of `exploration_config`
        return config.update_from_dict({**settings, **_for_old_stack(task)}).build_algo()
    if "train_batch_size" in settings:
        settings["train_batch_size_per_learner"] = settings.pop("train_batch_size")
    config.update_from_dict(settings).rl_module(model_config=task.model)
    if task.is_filtered:
        from ray.rllib.connectors.env_to_module import MeanStdFilter

        config.env_runners(env_to_module_connector=lambda *_, **__: MeanStdFilter())
    return config.build_algo()


def _for_old_stack(task):
    model = {k: x for k, x in task.model.items() if k not in _ZERO_BIASES}  # as they are anyway
    settings = {"observation_filter": "MeanStdFilter" if task.is_filtered else "NoFilter"}
    if task.algorithm == "DQN":
        settings["hiddens"] = model.pop("head_fcnet_hiddens", [])
    return {**settings, "model": model}


_ON_RAY_1 = {
    "num_env_runners": "num_workers",
    "num_envs_per_env_runner": "num_envs_per_worker",
    "num_epochs": "num_sgd_iter",
    "minibatch_size": "sgd_minibatch_size",
    "lambda_": "lambda",
    "min_time_s_per_iteration": "min_time_s_per_reporting",
    "min_sample_timesteps_per_iteration": "timesteps_per_iteration",
    "num_steps_sampled_before_learning_starts": "learning_starts",
}


def _on_ray_1(task, settings):
    from ray.rllib.agents.registry import get_trainer_class

    config = {_ON_RAY_1.get(name, name): value for name, value in settings.items()}
    config.update(_for_old_stack(task), num_gpus=0)
    config.pop("epsilon", None)  # it is the default of `exploration_config`
    if "actor_lr" in config:
        names = "actor_learning_rate", "critic_learning_rate", "entropy_learning_rate"
        config["optimization"] = dict(zip(names, map(config.pop, _SAC_RATES)))
    if "policies" in config:
        config["multiagent"] = {
            name: config.pop(name) for name in ("policies", "policy_mapping_fn")
        }
    if task.algorithm == "PPO":  # its default of 200 for each env would overrule the batch size
        config["rollout_fragment_length"] = config.get("train_batch_size", 4000) // task.envs + 1
        config["rollout_fragment_length"] = min(config["rollout_fragment_length"], 200)
    return get_trainer_class(task.algorithm)(config=config)


CONTENDERS = {"plain": with_plain_rllib, "rlshim": with_rlshim}
