"""The tiny runs that the audit makes. rlshim sets them up, and RLlib's own keys are then changed."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import tempfile
import time
from pathlib import Path
from typing import Any, Iterator, NamedTuple
from unittest import mock

import numpy as np

import rlshim
from rlshim import spaces
from rlshim._releases.profile import Profile
from rlshim._releases.rllib_names import algorithm_class
from rlshim._releases.settings import MULTI_AGENT_KEYS, native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.choice import stack_of
from scripts.audit.reads import Reads
from tests.support import configs, native

IS_ASYNC = ("APPO", "IMPALA")
_CHOICE, _REAL = spaces.Discrete(3), spaces.Box(-1.0, 1.0, (2,), np.float32)
_IMAGE = spaces.Box(0.0, 1.0, (4, 4, 2), np.float32)


class Noise(rlshim.Env):
    """Seeded observations, and a reward that depends on the action."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.observation_space, self.action_space = config["spaces"]

    def _observe(self) -> Any:
        return np.float32(self.np_random.random(self.observation_space.shape))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        self.t += 1
        return self._observe(), 3.0 * float(np.sum(action)) - self.t, self.t == 4, False, {}


class NoiseForOne(Noise, rlshim.MultiAgentEnv):
    possible_agents = ["a"]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return {"a": super().reset(seed=seed)[0]}, {}

    def step(self, actions: Any) -> Any:
        seen, paid, done, *_ = super().step(actions["a"])
        return {"a": seen}, {"a": paid}, {"__all__": done}, {"__all__": False}, {}


class Run(NamedTuple):
    """`keys` and `model` are under RLlib's own names, and are set past rlshim's checks."""

    algorithm: str
    stack: str
    scenario: str = "plain"
    keys: dict[str, Any] = {}
    model: dict[str, Any] = {}

    def native_config(self) -> Any:
        # rlshim refuses these where they cannot train, and here they are only built.
        with mock.patch.multiple(Profile, sac_takes_images=True, recurrent_vtrace=True):
            config = self._scenario().to_native()
        if self.algorithm in IS_ASYNC and self.stack == "new" and PROFILE.needs_remote_cpu_learner:
            config.num_learners = 0  # it refuses this, but it runs, and only here can it be traced
            config._validate_config = False
        holder = config if isinstance(config, dict) else vars(config)
        switches = SWITCHES.get(self.algorithm, {}).get(self.scenario, {})
        for key, value in {**switches, **self.keys}.items():
            place = holder.get("multiagent", holder) if key in MULTI_AGENT_KEYS else holder
            if key in place:
                place[key] = copy.deepcopy(value)
        for place in self._model_places(holder):
            place.update(copy.deepcopy(self.model))
        return config

    def _model_places(self, holder: dict[str, Any]) -> list[dict[str, Any]]:
        if self.stack == "new":
            return [
                holder[
                    native_key(PROFILE, "model_config") if PROFILE.module_model_config else "model"
                ]
            ]
        names = [native_key(PROFILE, name) for name in ("policy_model_config", "q_model_config")]
        return [holder[name] for name in ("model", *names) if name in holder]

    def _scenario(self) -> rlshim.AlgorithmConfig:
        name, scenario = self.algorithm, self.scenario
        is_real = name == "SAC" or (scenario == "agents" and name != "DQN")
        seen = _IMAGE if scenario == "image" else spaces.Box(0.0, 1.0, (3,), np.float32)
        config = configs.tiny(NoiseForOne if scenario == "agents" else Noise, self.stack, name)
        config.rl_module(network="rllib")  # what RLlib's own models read
        config.environment(env_config={"spaces": (seen, _REAL if is_real else _CHOICE)})
        config.training(lr=0.05, grad_clip=1e3)
        # Two layers, since some releases build the last one as part of a head.
        config.rl_module(model_config={"fcnet_hiddens": [8, 8], "head_fcnet_hiddens": [4]})
        if self.stack == "new" and PROFILE.api_stack_method:
            config.env_runners(env_runner_cls=None)  # RLlib reads `output` only as it chooses one
        if name == "PPO":
            config.training(rollout_fragment_length=20, minibatch_size=10, num_epochs=2)
        if name in ("DQN", "SAC"):
            config.training(
                num_steps_sampled_before_learning_starts=5, target_network_update_freq=5
            )
            config.reporting(min_sample_timesteps_per_iteration=15)
        if scenario == "agents":
            config.multi_agent(policies_to_train=["shared_policy"])
        if scenario == "evaluated" and not (
            self.stack == "new" and PROFILE.evaluates_only_remotely
        ):
            config.evaluation(evaluation_interval=1, evaluation_duration=1)
        if scenario == "image":
            filters = [[2, [2, 2], 2], [4, [2, 2], 1]]
            config.rl_module(model_config={"conv_filters": filters, "head_fcnet_hiddens": []})
        if scenario == "recurrent":
            config.rl_module(model_config={"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 2})
        return config

    @contextlib.contextmanager
    def built(self, config: Any) -> Iterator[Any]:
        with native.stopping(algorithm_class(self.algorithm)(config=config)) as algo:
            yield algo

    def is_valid(self) -> bool:
        config = self.native_config()
        try:
            if not isinstance(config, dict):
                config.validate()
        except Exception:
            return False
        return True

    def train(self, algo: Any) -> None:
        """Until the learner has reported."""
        for _ in range(300):
            if rlshim.metrics(algo.train()).losses:
                return
            time.sleep(0.01 * (self.algorithm in IS_ASYNC))
        raise RuntimeError("it never learnt")

    def trace(self, reads: Reads) -> None:
        config = self.native_config()
        with reads.tracing(), self.built(config) as algo:
            reads.phase = "train"
            # Only the model reads an image's keys, and some releases cannot train the other.
            if self.scenario != "image" and not (
                self.scenario == "recurrent" and self.algorithm in IS_ASYNC
            ):
                self.train(algo)
            if self.scenario == "agents":
                reads.phase = "save"
                type(algo).default_resource_request(config)
                with tempfile.TemporaryDirectory() as folder:
                    rlshim.restore(algo, rlshim.save(algo, folder))

    def fingerprint(self, *, trains: bool) -> str:
        """Of the networks and optimizers, and of what training and saving then leave."""
        with _seeded(), self.built(
            self.native_config()
        ) as algo, tempfile.TemporaryDirectory() as folder:
            facts: list[object] = []
            if trains:
                self.train(algo)
                if self.algorithm == "PPO":  # some settings show only in a second update
                    self.train(algo)
                algo.save(folder)
                facts += [algo.iteration, len(list(Path(folder).rglob("*")))]
            stack = stack_of(algo)
            for policy_id in stack.learner.policy_ids(algo):
                facts += stack.learner.on_learners(algo, policy_id, _describe)
        return hashlib.sha256(repr(facts).encode()).hexdigest()


def _seeded() -> Any:
    """The new stack's replay buffers take no seed."""
    make = np.random.default_rng
    return mock.patch.object(np.random, "default_rng", lambda seed=None: make(seed or 0))


def _describe(network: Any) -> tuple[str, list[bytes]]:
    return repr(network), [value.numpy().tobytes() for value in network.state_dict().values()]


# Features that are off by default and have settings of their own. A release may refuse one.
SWITCHES: dict[str, dict[str, dict[str, Any]]] = {
    "APPO": {"kl": {"use_kl_loss": True}, "gae": {"vtrace": False}},
    "IMPALA": {"rmsprop": {"opt_type": "rmsprop"}},
    "DQN": {"rainbow": {"noisy": True, "num_atoms": 5}},
}


def scenarios_of(algorithm: str) -> list[str]:
    recurrent = ["recurrent"] * (algorithm not in ("DQN", "SAC"))
    return ["evaluated", "agents", "image", *recurrent, *SWITCHES.get(algorithm, ())]
