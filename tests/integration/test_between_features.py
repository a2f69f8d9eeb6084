"""Cases between two features that the generated pairs do not reach."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.rllib.offline import JsonWriter
from ray.rllib.policy.sample_batch import SampleBatch

import rlshim
from rlshim import Actor, metrics, spaces
from rlshim.errors import RlshimError
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.envs import Walk

pytestmark = pytest.mark.usefixtures("local_ray")
needs_new_stack = pytest.mark.skipif(
    "new" not in native.STACKS, reason="not run: it needs the new stack"
)


class Car(rlshim.Env):
    """The right action is the sign of the speed, and the keys are not in sorted order."""

    observation_space = spaces.Dict([(x, spaces.Box(-1, 1, (1,))) for x in ("speed", "angle")])
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.seen = {key: np.float32(np.random.choice([-1, 1], 1)) for key in ("speed", "angle")}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == (self.seen["speed"][0] > 0)), True, False, {}


def rllibs_recording(folder, spoilt_row=None):
    seen = [Car().reset()[0] for _ in range(100)]
    flatten = ModelCatalog.get_preprocessor_for_space(Car.observation_space).transform
    flat = np.array(list(map(flatten, seen)))
    if spoilt_row:
        flat[spoilt_row] = np.nan
    columns = {"obs": flat, "new_obs": flat, "rewards": np.ones(100), "eps_id": np.arange(100)}
    columns["actions"] = np.array([int(x["speed"][0] > 0) for x in seen])
    columns["terminateds" if native.RAY >= (2, 3) else "dones"] = np.ones(100, bool)
    writer = JsonWriter(str(folder))
    writer.write(SampleBatch(columns))
    writer.cur_file.close()
    return str(folder)


def score_of_clone(env, source, stack, **settings):
    config = tiny(env, stack, "BC", input_=source, lr=0.05, train_batch_size=50, **settings)
    with built(config) as algo:
        for _ in range(25):
            algo.train()
        return rlshim.evaluate(algo, 30).episode_return_mean


def test_rllibs_recording_of_a_dict_is_read_by_sorted_key(stack, tmp_path):
    source = rllibs_recording(tmp_path)
    assert score_of_clone(Car, source, stack, input_config={"dict_order": "sorted"}) == 1


def test_nan_in_a_dataset_is_refused_with_its_file_and_row(stack, tmp_path):
    source = rllibs_recording(tmp_path, spoilt_row=23)
    with pytest.raises(RlshimError, match=r"(?is)(?=.*output-.*json).*row 2[34]"):
        score_of_clone(Car, source, stack, input_config={"dict_order": "sorted"})


class Steer(rlshim.Env):
    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.shown = np.random.randint(3)
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.shown - 1), True, False, {}


def test_a_recording_that_has_lost_its_header_teaches_the_same(stack, tmp_path):
    pandas = pytest.importorskip("pandas")
    rlshim.record(Steer, lambda shown: shown - 1, tmp_path / "all", episodes=100)
    rows = pandas.read_parquet(next(tmp_path.glob("all/*/*.parquet")))
    rows[rows.rewards > 0].to_parquet(tmp_path / "good.parquet")
    assert score_of_clone(Steer, str(tmp_path / "good.parquet"), stack) == 1


class Throttle(Walk):
    action_space = spaces.Box(2, 5, (1,), np.float32)

    def step(self, action):
        return super().step(3)


@pytest.mark.parametrize("observation_filter", ["NoFilter", "MeanStdFilter"])
def test_a_weights_file_of_sac_acts_as_the_policy(observation_filter, stack, tmp_path):
    with built(tiny(Throttle, stack, "SAC", observation_filter=observation_filter)) as algo:
        algo.train()
        weights = algo.get_policy().get_weights()
        algo.get_policy().set_weights({k: x + 0.3 for k, x in weights.items()})  # tanh matters
        file = rlshim.export_weights(algo, tmp_path / "sac.safetensors")
        seen = [Throttle.observation_space.sample() for _ in range(5)]
        live, loaded = (np.ravel(x.act_batch(seen)) for x in (Actor(algo), Actor.load(file)))
    assert loaded == pytest.approx(live, abs=1e-4)


class Normed(TorchModelV2, torch.nn.Module):
    def __init__(self, seen, actions, outputs, config, name, width=3):
        TorchModelV2.__init__(self, seen, actions, outputs, config, name)
        torch.nn.Module.__init__(self)
        self.first, self.last = (
            torch.nn.Linear(seen.shape[0], width),
            torch.nn.Linear(width, outputs),
        )
        self.norm = torch.nn.BatchNorm1d(width)

    def forward(self, input_dict, state, seq_lens):
        self.norm.train(bool(input_dict["is_training"]))
        return self.last(self.norm(self.first(input_dict["obs"].float()))), state


def test_under_dqn_a_model_v2_gets_its_options_and_is_told_when_it_trains(stack):
    model = {"custom_model": Normed, "custom_model_config": {"width": 7}}
    with built(tiny("CartPole-v1", stack, "DQN", model_config=model)) as algo:
        before = int(algo.get_policy().model.norm.num_batches_tracked)
        configs.train_until_still(algo, "default_policy", 1)
        weights = algo.get_policy().get_weights()
    assert next(x for name, x in weights.items() if name.endswith("first.bias")).shape == (7,)
    assert next(x for name, x in weights.items() if name.endswith("batches_tracked")) > before


@needs_new_stack
def test_a_range_of_n_step_includes_both_ends():
    with built(
        tiny("CartPole-v1", "new", "DQN", n_step=(1, 2), rollout_fragment_length="auto")
    ) as algo:
        algo.train()
        drawn = algo.local_replay_buffer.sample(300, n_step=algo.config.n_step)
    assert {int(x.get_extra_model_outputs("n_step", 0)) for x in drawn} == {1, 2}


@needs_new_stack
def test_get_module_gives_that_of_a_single_agent():
    with built(tiny(Walk, "new")) as algo:
        assert isinstance(algo.get_module(), torch.nn.Module)


def test_the_private_keys_of_a_saved_config_are_passed_over():
    file = Path(__file__).parents[1] / "fixtures" / "saved_configs" / "ray2.6.json"
    saved = {
        **json.loads(file.read_text())["PPO given"],
        "_learner_hps": "PPOLearnerHPs(kl_coeff=0.2)",
    }
    assert rlshim.PPOConfig().update_from_dict({**saved, "lr": 0.25}).lr == 0.25


@pytest.mark.thorough
def test_tune_goes_on_from_what_save_has_returned(stack, tmp_path):
    with built(tiny(Walk, stack)) as algo:
        algo.train()
        path = rlshim.save(algo, tmp_path / "saved")
    stop = {"training_iteration": 2}
    found = rlshim.tune(tiny(Walk, stack), stop, storage_path=tmp_path / "tuned", restore=path)
    assert metrics(found.trials[0].last_result).env_steps_lifetime == 40
    assert found.trials[0].last_result["iterations_since_restore"] == 1


def test_only_the_modules_that_old_checkpoints_name_can_be_imported():
    with pytest.raises(ImportError):
        import rlshim.training.no.such.module  # noqa: F401


@pytest.mark.parametrize(("towers", "rows"), [(1, 7), (2, 8)])
@pytest.mark.parametrize("algorithm", ["DQN", "SAC"])
def test_an_old_stack_update_replays_the_stated_rows_once(algorithm, towers, rows):
    config = tiny(Walk, "old", algorithm, train_batch_size=7)
    if towers > 1:
        config.update_from_dict({"num_gpus": towers, "_fake_gpus": True})
    with built(config) as algo:
        policy, sizes = algo.get_policy(), []
        learn = policy._multi_gpu_parallel_grad_calc

        def counted(batches):
            sizes.append(sum(len(batch["rewards"]) for batch in batches))
            return learn(batches)

        policy._multi_gpu_parallel_grad_calc = counted
        while not sizes:
            result = algo.train()
    assert set(sizes) == {rows}
    assert len(result["info"]["learner"]["default_policy"]["td_error"]) == rows
