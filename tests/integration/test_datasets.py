"""Training from recordings: rlshim's own, and those that RLlib wrote."""

import base64
import json
import pickle
import tracemalloc
from pathlib import Path

import lz4.frame
import numpy as np
import pyarrow
import pyarrow.parquet as parquet
import pytest
from ray.rllib.env.env_context import EnvContext

import rlshim
from rlshim import metrics, spaces
from rlshim._codecs.specs import spec_of
from rlshim._datasets import sampler
from rlshim._datasets.files import TrainedPolicy, files_at
from rlshim.errors import DataError, UnsupportedError
from tests.integration.test_targets import assert_true_targets, with_fixed_critic
from tests.support import native, oracle
from tests.support.configs import built, tiny
from tests.support.experts import LENGTH, Dial, Duet, best_of_duet, best_setting
from tests.support.fixed_critic import Alone, Crowd
from tests.support.target_oracle import Oracle

pytestmark = pytest.mark.usefixtures("local_ray")
UPDATES = 50
STORED = sorted((Path(__file__).parents[1] / "fixtures" / "recordings").iterdir())


def cloning(env, stack, data, algorithm="BC", **settings):
    config = tiny(env, stack, algorithm, input_=data, lr=0.03, rollout_fragment_length="auto")
    config.training(train_batch_size=32).offline_data(dataset_num_iters_per_learner=UPDATES)
    config.rl_module(model_config={"free_log_std": env in (Dial, None)})  # which steadies it
    return config.update_from_dict(settings)


@pytest.fixture(scope="module")
def dials(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dials")
    rlshim.record(Dial, best_setting, folder, episodes=20)
    return folder


@pytest.mark.parametrize(
    "folder",
    [
        pytest.param(x, marks=[pytest.mark.thorough] * ("d3820e1" in x.name), id=x.name)
        for x in STORED
    ],
)
def test_an_expert_that_another_release_recorded_is_cloned(folder, stack):
    recorded = 4.6 if folder.name.startswith("d3820e1") else LENGTH  # a trained PPO, or the best
    with built(cloning(Dial, stack, folder)) as algo:
        assert metrics(algo.train()).env_steps_this_iter == 32 * UPDATES
        assert rlshim.evaluate(algo).episode_return_mean > 0.9 * recorded


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_stored_recordings_hold_what_the_env_was_sent(folder):
    assert_episodes_of_dial(folder, 40)


def test_so_does_what_this_releases_json_writer_wrote(tmp_path):
    config = tiny(Dial, "old", native_options={"output": str(tmp_path)}, network="rllib")
    with built(config.env_runners(batch_mode="complete_episodes")) as algo:
        algo.train()
    assert_episodes_of_dial(tmp_path, 4)


def assert_episodes_of_dial(folder, count):
    """The env's rule ties each reward to the observation and the action."""
    learner = TrainedPolicy("", [spec_of(Dial.observation_space), spec_of(Dial.action_space)], None)
    (file,) = files_at(str(folder))
    episodes = [stretch for _, stretch in file.read(0, lambda *_: learner)]
    assert [(len(x.rewards), x.terminated) for x in episodes] == [(LENGTH, False)] * count
    for episode in episodes:
        assert [x["time"][0] for x in episode.observations] == pytest.approx(np.linspace(0, 1, 6))
        misses = [
            abs(a - best_setting(o))[0] for o, a in zip(episode.observations, episode.actions)
        ]
        assert episode.rewards == pytest.approx(1 - np.array(misses) / 3, abs=1e-5)


@pytest.mark.parametrize("algorithm", ["BC", pytest.param("MARWIL", marks=pytest.mark.thorough)])
def test_two_policies_are_cloned_and_start_a_ppo_run(algorithm, stack, tmp_path):
    rlshim.record(Duet, best_of_duet, tmp_path / "data", episodes=20)
    policies = {"policies": {"picker", "tuner"}, "policy_mapping_fn": lambda agent: agent}
    config = cloning(Duet, stack, tmp_path / "data", algorithm, **policies)
    with built(config.evaluation(evaluation_duration=3)) as algo:
        found = [metrics(algo.train()) for _ in range(2)][-1]
        assert (found.losses.keys(), found.env_steps_this_iter) == (
            {"picker", "tuner"},
            32 * UPDATES,
        )
        assert metrics(algo.evaluate()).episodes_this_iter == 3
        rlshim.export_weights(algo, tmp_path / "weights")
    with built(tiny(Duet, stack, **policies)) as algo:
        rlshim.import_weights(algo, tmp_path / "weights")
        algo.train()
        assert min(rlshim.evaluate(algo).policy_return_mean.values()) > 0.8 * LENGTH


@pytest.mark.thorough(also_on_newest=True)
def test_with_no_env_and_a_filter_and_after_a_restore(stack, dials, tmp_path):
    config = cloning(None, stack, f"{dials}/*/*.parquet", observation_filter="MeanStdFilter")
    with built(config) as algo:
        algo.train()
        path = rlshim.save(algo, tmp_path)
    with native.stopping(rlshim.from_checkpoint(path)) as algo:
        assert metrics(algo.train()).env_steps_lifetime > 32 * UPDATES
        seen = {"sign": 2, "time": np.float32([0.2])}
        assert rlshim.Actor(algo).act(seen) == pytest.approx([8], abs=0.3)


@pytest.mark.thorough
def test_a_remote_runner_reads_too(stack, dials):
    with built(cloning(Dial, stack, dials, num_env_runners=1)) as algo:
        algo.train()
        assert rlshim.evaluate(algo).episode_return_mean > 0.9 * LENGTH


@pytest.mark.parametrize("env", [Alone, Crowd])
@pytest.mark.parametrize("algorithm", ["MARWIL", "DQN"])
def test_targets_follow_the_rule(algorithm, env, stack, tmp_path):
    rlshim.record(lambda config: env(EnvContext({}, 0)), lambda observation: 1, tmp_path, 12)
    config = with_fixed_critic(env, stack, algorithm, input_=tmp_path)
    rule = Oracle(env.AGENTS, longest=1 if algorithm == "DQN" else 99)
    assert_true_targets(config, stack, rule, is_complete=False)


def test_rllibs_own_model_is_cloned_too(stack, dials):
    with built(cloning(Dial, stack, dials, network="rllib", model={"free_log_std": False})) as algo:
        before = rlshim.evaluate(algo).episode_return_mean
        algo.train()
        assert rlshim.evaluate(algo).episode_return_mean > max(before, 0.7 * LENGTH)


def test_sac_gets_actions_as_its_model_emits_them(stack, dials):
    with built(tiny(Dial, stack, "SAC", input_=dials)) as algo:
        assert metrics(algo.train()).losses
        sample = native.sampler(algo).sample()
    if stack == "new":
        actions = np.concatenate([piece.get_actions() for piece in sample])
    else:
        actions = sample.as_multi_agent().policy_batches["default_policy"]["actions"]
    assert {round(float(x), 3) for x in actions.ravel()} <= {-0.6, 0, 0.6}


def test_each_row_comes_once_in_each_pass(stack, tmp_path):
    rlshim.record(lambda config: Alone(EnvContext({}, 0)), lambda observation: 1, tmp_path, 30)
    stored = sorted(map(tuple, parquet.read_table(tmp_path)["obs"].to_pylist()))
    sampled = {}
    with built(cloning(Alone, stack, tmp_path, train_batch_size=len(stored))) as algo:
        for _ in range(2):
            oracle.sample(algo, stack, sampled)
    rows = [row.obs for piece in sampled.values() for own in piece.values() for row in own]
    assert sorted(rows) == sorted(stored * 2)
    assert rows[: len(stored)] not in (stored, rows[len(stored) :])


class Wide(Dial):
    observation_space = spaces.Box(0.0, 1.0, (4096,))

    def observe(self):
        self.sign = 0
        return self.chance.random(4096, np.float32)


@pytest.mark.thorough
def test_memory_stays_flat_at_ten_times_the_data(stack, tmp_path, monkeypatch):
    monkeypatch.setattr(sampler, "_POOL_BYTES", 2**20)
    peaks = []
    for episodes in (30, 300):
        rlshim.record(Wide, lambda seen: [5.0], tmp_path / str(episodes), episodes)
        with built(cloning(Wide, stack, tmp_path / str(episodes))) as algo:
            tracemalloc.start()
            for _ in range(30):
                native.sampler(algo).sample()
                peaks.append(tracemalloc.get_traced_memory()[0] + pyarrow.total_allocated_bytes())
            tracemalloc.stop()
    assert max(peaks[30:]) < 1.5 * max(peaks[:30])


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle of the data was run",)


def damaged_files(dials):
    (whole,) = dials.rglob("*.parquet")
    line = next((STORED[0].parent / "plain-ray1.13.0").glob("*.json")).read_bytes()
    trap = base64.b64encode(lz4.frame.compress(pickle.dumps(Trap()))).decode()
    foreign = pyarrow.BufferOutputStream()
    parquet.write_table(pyarrow.table({"price": [1.0]}), foreign)
    return {
        "cut.parquet": whole.read_bytes()[:-100],
        "foreign.parquet": foreign.getvalue().to_pybytes(),
        "cut.json": line[:-100],
        "params.json": b'{"lr": 0.1}\n',
        "trap.json": json.dumps({**json.loads(line.splitlines()[0]), "obs": trap}).encode(),
    }


def test_an_error_names_the_file_that_is_cut_off_or_foreign(stack, dials, tmp_path):
    for name, data in damaged_files(dials).items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(DataError, match=f"{name} is cut off, or is no recording"):
            cloning(Dial, stack, [dials, tmp_path / name]).to_native()
    with pytest.raises(DataError, match="absent holds no recording"):
        cloning(Dial, stack, tmp_path / "absent").to_native()


def test_an_error_names_the_file_of_other_spaces(stack, dials):
    class Wider(Dial):
        action_space = spaces.Box(0.0, 20.0, (1,))

    with pytest.raises(DataError, match=r"parquet is for other spaces: its action is .*10.*20"):
        cloning(Wider, stack, dials).to_native()
    for folder in STORED:
        with pytest.raises(DataError, match=f"{folder.name}.* is for other spaces"):
            cloning(Wide, stack, folder).to_native()


def test_what_would_learn_from_the_wrong_rows_is_refused(stack, dials, tmp_path):
    with pytest.raises(UnsupportedError, match="recurrent"):
        cloning(Dial, stack, dials, model_config={"use_lstm": True}).to_native()
    with pytest.raises(DataError, match="native_options"):
        tiny(Dial, stack, input_=dials).to_native()
    config = tiny(Crowd, stack, policies={"novice": None, "expert": lambda observation: 1})
    with built(
        config.multi_agent(policy_mapping_fn=lambda a: "expert" if a == "0" else "novice")
    ) as algo:
        rlshim.evaluate(algo, 2, output=tmp_path)
    with pytest.raises(DataError, match="the folder of each policy"):
        cloning(Crowd, stack, tmp_path).to_native()
    cloning(Crowd, stack, tmp_path / "expert").to_native()


@pytest.mark.skipif(native.RAY < (2, 0), reason="not run: this release has no such setting")
def test_the_estimators_that_a_user_has_set_are_kept():
    from ray.rllib.offline.estimators import ImportanceSampling

    methods = {"is": {"type": ImportanceSampling}}
    config = tiny(Dial, "old", off_policy_estimation_methods=methods).to_native()
    assert config["off_policy_estimation_methods"] == methods


def test_the_pyarrow_that_misreads_parquet_is_named(monkeypatch):
    monkeypatch.setattr(pyarrow, "__version__", "19.0.0")
    with pytest.raises(DataError, match=r"pyarrow 19\.0\.0 cannot read.*pip install"):
        files_at(str(STORED[0].with_name("format1-ray2.61.0")))
