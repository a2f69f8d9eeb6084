"""The behaviours that only a run can show, against the real Ray of this environment.

Each trial runs with rlshim's cure or refusal switched off, and must fail where the table has one,
in the way that the row describes.
"""

import random
import re
from pathlib import Path
from unittest import mock

import pytest
import torch

import rlshim
from rlshim import metrics, spaces
from rlshim._releases.profile import Profile, installed_profile
from rlshim._stacks.choice import stack_of
from tests.integration import test_targets, test_updates
from tests.integration.test_reported_faults import structured_dqn_or_sac
from tests.support import configs, native
from tests.support.configs import built, need, tiny
from tests.support.envs import BOX, TWO, Pair, Walk, point
from tests.support.fixed_critic import Alone

pytestmark = pytest.mark.usefixtures("local_ray")
TRIALS = {}


def trial(*, healthy, fails_with):
    """`healthy` is the behaviour's value on a release that needs no cure.

    `fails_with` matches "function: Type: message" of the error that RLlib gives elsewhere.
    """

    def register(function):
        TRIALS[function.__name__] = function, healthy, fails_with
        return function

    return register


def trains(config):
    with built(config) as algo:
        assert metrics(algo.train()).losses


def rllibs_steps_after_an_iteration(algo):
    """Results hold rlshim's count, so this reads RLlib's own."""
    algo.train()
    return stack_of(algo).learner.rllibs_steps(algo)


def counts_on_after_a_restore(stack, folder):
    config = tiny(Pair, stack, train_batch_size=24, rollout_fragment_length=24)
    with built(config) as source, built(config) as fresh:
        source.train()
        path = rlshim.save(source, folder)
        for name in ("rlshim_learnt.pkl", "rlshim_manifest.json") if stack == "old" else ():
            Path(path, name).unlink()  # as plain RLlib wrote it
        source.train()
        for algo in (fresh, source):
            rlshim.restore(algo, path)
            assert [rllibs_steps_after_an_iteration(algo) for _ in range(2)] == [48, 72]


@trial(healthy=True, fails_with=r"foreach_batch_item_change_in_place: IndexError")
def nested_actions(folder):
    trains(tiny(type("Env", (Pair,), {"action_space": spaces.Tuple([TWO, BOX])}), "new"))


@trial(healthy=True, fails_with=r"same shape|broadcast")
def pads_nested_observations(folder):
    if native.RAY < (2, 38):
        pytest.skip("not run: a module is written in another way on this release")
    import torch
    from ray.rllib.core.rl_module.apis import ValueFunctionAPI
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec
    from ray.rllib.core.rl_module.torch import TorchRLModule

    class Own(TorchRLModule, ValueFunctionAPI):
        def setup(self):
            self.gru = torch.nn.GRU(self.observation_space["x"].shape[0], 3, batch_first=True)

        def get_initial_state(self):
            return {"h": torch.zeros(3)}

        def _forward(self, batch, **kwargs):
            out, last = self.gru(batch["obs"]["x"], batch["state_in"]["h"][None])
            return {"action_dist_inputs": out[..., :2], "state_out": {"h": last[0]}}

        def compute_values(self, batch, embeddings=None):
            return self._forward(batch)["action_dist_inputs"][..., 0]

    members = {"observation_space": spaces.Dict({"x": BOX}), "observe": lambda *_: {"x": point(0)}}
    config = tiny(type("Env", (Pair,), members), "new", model={"max_seq_len": 5})
    with built(config.rl_module(rl_module_spec=RLModuleSpec(module_class=Own))) as algo:
        gru = configs.network(algo, "new", "shared_policy").gru
        before = gru.weight_hh_l0.detach().clone()  # it has a gradient only through the memory
        algo.train()
        assert not torch.equal(gru.weight_hh_l0, before)


@trial(
    healthy=True,
    fails_with=r"input spec validation failed on TorchLSTMEncoder|assert_same_structure",
)
def separate_recurrent_critic(folder):
    model = {"use_lstm": True, "lstm_cell_size": 4, "vf_share_layers": False}
    trains(tiny(Pair, "new", model_config=model, network="rllib"))


def with_rllibs_buffer(config):
    from ray.rllib.utils import replay_buffers

    kind = "MultiAgent" * issubclass(config.env, rlshim.MultiAgentEnv)
    stock = getattr(replay_buffers, f"{kind}PrioritizedEpisodeReplayBuffer")
    own = type(stock.__name__, (stock,), {"__module__": __name__})
    return config.training(replay_buffer_config={"type": own, "alpha": 0.6, "beta": 0.4}, n_step=1)


@trial(
    healthy=True,
    fails_with=r"concat_episode: ValueError: The truth value|expected Tensor as element 0.*got dict",
)
def replays_nested_observations(folder):
    trains(with_rllibs_buffer(structured_dqn_or_sac("new", "DQN")))


@trial(
    healthy=True,
    fails_with=r"(concat_episode|validate): AssertionError|_sample_independent: .*is not in list",
)
def replays_idle_agents(folder):
    class Dozing(Pair):
        chance = random.Random(0)

        def step(self, actions):
            self.t += 1
            seen = self.chance.choice(["a", "b", "ab"])
            flags = {"__all__": self.t == 7}, {"__all__": False}
            return dict.fromkeys(seen, point(1)), dict.fromkeys(actions, 1.0), *flags, {}

    config = tiny(Dozing, "new", "DQN", batch_mode="truncate_episodes", rollout_fragment_length=1)
    with built(with_rllibs_buffer(config)) as algo:
        for _ in range(28):
            algo.local_replay_buffer.add(native.sampler(algo).sample())
        assert algo.local_replay_buffer.sample(num_items=64, n_step=1)


@trial(healthy=True, fails_with=r"AssertionError: assert \[.*\] == \[20, 40, 60\]")
def samples_repeatedly(folder):
    for env in (Walk, Pair):
        with built(tiny(env, "new", batch_mode="truncate_episodes")) as algo:
            assert [rllibs_steps_after_an_iteration(algo) for _ in range(3)] == [20, 40, 60]


@trial(
    healthy=False,
    fails_with=r"UnboundLocalError: .*'sampler_results'|'Stats' object has no attribute 'shape'",
)
def evaluates_only_remotely(folder):
    with built(tiny(Pair, "new", evaluation_interval=1, evaluation_duration=1)) as algo:
        assert metrics(algo.train()).evaluation.episode_return_mean == 6


@trial(healthy=False, fails_with=r"'NoneType' object has no attribute 'save_to_path'")
def saves_only_with_local_runner(folder):
    if native.RAY < (2, 45):
        pytest.skip("not run: this release always has a local runner")
    with built(tiny(Walk, "new", num_env_runners=1, create_local_env_runner=False)) as algo:
        assert Path(rlshim.save(algo, folder)).is_dir()


@trial(
    healthy=False,
    fails_with=r"CheckpointError: .*FileNotFoundError.*tune_metadata",
)
def restores_from_file(folder):
    counts_on_after_a_restore("old", folder)


@trial(healthy=False, fails_with=r"assert \[24, 48\] == \[48, 72\]")
def restore_drops_counters(folder):
    counts_on_after_a_restore("old", folder)


@trial(healthy=False, fails_with=r"AssertionError: assert \[.*\] == \[48, 72\]")
def restore_miscounts_steps(folder):
    counts_on_after_a_restore("new", folder)


@trial(healthy=False, fails_with=r"ValueError: .*num_learners")
def needs_remote_cpu_learner(folder):
    tiny(Pair, "new", "IMPALA").to_native().validate()


WRONG_TARGETS = r"wrong target"


@trial(healthy=True, fails_with=r"KeyError: 'values_bootstrapped'")
def vtrace_keeps_next_values(folder):
    with built(tiny(Walk, "old", "IMPALA")) as algo:
        (rows,) = native.sampler(algo).sample().as_multi_agent().policy_batches.values()
        assert rows["values_bootstrapped"].any()


@trial(healthy=False, fails_with=WRONG_TARGETS)
def gae_reads_next_episode(folder):
    test_targets.test_targets_follow_the_rule("PPO", "new", Alone)


@trial(healthy=False, fails_with=WRONG_TARGETS)
def gae_skips_bootstrap(folder):
    """rlshim always has its own connector, so this leaves RLlib's in place."""
    need("PPO", "new")
    from rlshim._stacks.new.learner_mixin import LearnerMixin

    with mock.patch.object(LearnerMixin, "_correct_advantages"):
        test_targets.test_targets_follow_the_rule("PPO", "new", Alone)


@trial(healthy=False, fails_with=WRONG_TARGETS)
def vtrace_discounts_by_lambda(folder):
    test_targets.test_targets_follow_the_rule("APPO", "new", Alone)


@trial(healthy=True, fails_with=r"it does not learn|wrong target|must match the size")
def recurrent_vtrace(folder):
    test_targets.test_a_recurrent_critic_bootstraps_from_its_agents_memory("IMPALA", Alone, "new")


@trial(healthy=False, fails_with=r"assert \{0, 1\} == \{0\}")
def clips_change_of_value(folder):
    test_updates.test_vf_clip_param_caps_the_squared_error("old")


@trial(healthy=True, fails_with=r"build_qf_encoder: ValueError")
def sac_takes_images(folder):
    trains(tiny(test_updates.Screen, "new", "SAC"))


class Named(rlshim.Network):
    def __init__(self, observation_space, num_outputs):
        super().__init__()
        self.pi_and_vf, self.threshold = torch.nn.Linear(1, 4), torch.nn.Linear(4, 4)
        self.to_target = torch.nn.Linear(4, num_outputs + 1)

    def forward(self, obs):
        both = self.to_target(self.threshold(self.pi_and_vf(obs[:, :1])))
        return both[:, :-1], both[:, -1]


def runner_follows_the_learner(algorithm):
    with built(tiny(Pair, "new", algorithm, network=Named)) as algo:
        runner = native.sampler(algo).module["shared_policy"]
        before = [weight.clone() for weight in runner.parameters()]
        for _ in range(100):
            algo.train()
            stale = list(map(torch.equal, before[:6], runner.parameters()))
            if not all(stale):
                break
        assert not any(stale), "stale weights"


@trial(healthy=False, fails_with=r"stale weights|Missing key\(s\).*pi_and_vf|Error\(s\) in loading")
def withholds_weights_by_name(folder):
    runner_follows_the_learner("PPO")


@pytest.mark.parametrize("algorithm", ["DQN", "APPO"])
def test_no_name_keeps_a_networks_weight_from_the_runner(algorithm):
    runner_follows_the_learner(algorithm)


@trial(healthy=False, fails_with=r"KeyError: .*mean_kl_loss")
def reports_idle_modules(folder):
    trains(tiny(Pair, "new", policies={"a", "b"}, policies_to_train=["a"]))


@trial(healthy=False, fails_with=r"merge_in_parallel: TypeError: can't multiply sequence")
def means_need_a_window(folder):
    config = tiny(Walk, "new")
    trains(config.callbacks(on_episode_end=lambda metrics_logger: metrics_logger.log_value("x", 1)))


@pytest.mark.parametrize("name", TRIALS)
def test_rllib_has_the_fault_just_where_the_table_says(name, monkeypatch, tmp_path):
    function, healthy, symptom = TRIALS[name]
    if getattr(installed_profile(), name) == healthy:
        function(tmp_path)
    else:
        monkeypatch.setattr(Profile, name, healthy)
        with pytest.raises(Exception) as failure:
            function(tmp_path)
        found = f"{failure.traceback[-1].name}: {failure.type.__name__}: {failure.value}"
        assert re.search(symptom, found), found


def test_a_recurrent_module_of_ones_own_takes_a_dict(tmp_path):
    pads_nested_observations(tmp_path)
