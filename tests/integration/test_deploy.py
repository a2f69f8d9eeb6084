"""Acting from a weights file, and from a checkpoint without its env."""

import os
from pathlib import Path

import numpy as np
import pytest
import tree
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import rlshim
from rlshim import Actor, export_weights, metrics, spaces
from rlshim.errors import CheckpointError, RlshimError, RlshimWarning, UnsupportedError
from tests.support import native
from tests.support.configs import built, tiny, train_until_still
from tests.support.deployed import SETUPS, WIDE, config_of, observations_of, played, sampling
from tests.support.envs import BOX, TWO, Pair, Walk, point
from tests.support.origins import FIXTURES
from tests.support.tasks import Masked, Plain, Recall, Remembering

pytestmark = pytest.mark.usefixtures("local_ray")


def assert_same(first, second):
    tree.assert_same_structure(first, second)
    for mine, theirs in zip(tree.flatten(first), tree.flatten(second)):
        assert np.asarray(mine).dtype == np.asarray(theirs).dtype
        np.testing.assert_allclose(mine, theirs, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("name", SETUPS)
def test_a_file_acts_as_the_live_policy(name, stack, tmp_path):
    rows = observations_of(name)
    with built(config_of(name, stack)) as algo:
        if name.startswith("PPO"):
            algo.train()
        expected, thoughts = played(Actor(algo), rows)
        first_steps = Actor(algo).act_batch(rows)
        file = export_weights(rlshim.save(algo, tmp_path), tmp_path / "checkpoint-1")
    actor = Actor.load(file, seed=0)
    actions, own_thoughts = played(actor, rows)
    assert_same(actions, expected)
    assert_same(actor.act_batch(rows), first_steps)
    np.testing.assert_allclose(own_thoughts, thoughts, atol=1e-5)
    explored = actor.act_batch(rows[:1] * 400, explore=True)
    assert len({repr(action) for action in explored}) > 1


def test_a_prediction_obeys_the_mask_and_tells_how_the_policy_explores(stack):
    seen, mask = np.float32([1, 0]), [1, 0, 1, 1]
    with built(tiny(Masked, stack, env_config={"in_info": True}, lr=0.05, num_epochs=5)) as algo:
        algo.train()
        actor = Actor(algo)
        told = actor.predict(seen, action_mask=mask)
        drawn = actor.act_batch([seen] * 3000, explore=True, action_masks=[mask] * 3000)
    assert told.probabilities[1] == 0 and told.probabilities[3] > 0.36 and told.q_values is None
    assert np.bincount(drawn) / 3000 == pytest.approx(told.probabilities, abs=0.04)


def test_exploration_has_the_live_distribution(stack, tmp_path):
    for name in ("PPO choice", "SAC reals" if rlshim.supports("SAC", stack) else "PPO reals"):
        rows = observations_of(name, 1) * 2000
        with built(config_of(name, stack)) as algo:
            if name == "PPO reals":  # an empty filter would drive each action to a bound
                algo.train()
            actors = Actor(algo), Actor.load(export_weights(algo, tmp_path / "w"), seed=0)
            live, stored = (np.float64(actor.act_batch(rows, explore=True)) for actor in actors)
        assert np.abs(live.mean(0) - stored.mean(0)).max() < 0.15 * live.std(0).max()
        assert stored.std(0) == pytest.approx(live.std(0), rel=0.15)


def test_a_network_needs_its_class_and_keeps_masks_and_memory(stack, tmp_path):
    with built(tiny(Recall, stack, network=Remembering)) as algo:
        live, file = Actor(algo), export_weights(algo, tmp_path / "w")
        with pytest.raises(CheckpointError, match="pass network=Remembering"):
            Actor.load(file)
        stored = Actor.load(file, network=Remembering)
        for cue in (0, 2, 1, 1, 2, 0):
            assert stored.act({"cue": cue}) == live.act({"cue": cue})
        np.testing.assert_allclose(
            stored._memories[None]["state"][0],
            tree.flatten(live._memories[None]["state"])[0],
            atol=1e-5,
        )
    with built(
        tiny(
            Masked, stack, network=Plain, network_config={"width": 3}, env_config={"in_info": True}
        )
    ) as algo:
        stored = Actor.load(export_weights(algo, tmp_path / "w"), network=Plain)
    assert {stored.act(point(0), True, action_mask=[0, 0, 1, 0]) for _ in range(20)} == {2}


def test_what_cannot_act_without_ray_is_refused_with_the_route(stack, tmp_path):
    config = tiny(Walk, stack, network="rllib", model={"use_lstm": True, "lstm_cell_size": 4})
    with built(config) as algo:
        with pytest.raises(CheckpointError, match=r"Actor\(rlshim.from_checkpoint"):
            Actor.load(export_weights(algo, tmp_path / "w"))
        path, expected = rlshim.save(algo, tmp_path), Actor(algo).act(point(1))
    assert Actor(rlshim.from_checkpoint(path, "default_policy")).act(point(1)) == expected


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("format1-*.safetensors")), ids=lambda f: f.stem
)
def test_a_file_of_format_1_acts_as_its_tensors_say_and_tells_what_it_lacks(file):
    with pytest.warns(RlshimWarning, match="does not tell its action masks"):
        actor = Actor.load(file)
    weights, rng = load_file(file), np.random.default_rng(0)

    def layer(name, x):
        return (
            weights[f"shared_policy/{name}.0.weight"] @ x + weights[f"shared_policy/{name}.0.bias"]
        )

    for turn, place in zip(
        rng.integers(4, size=50), np.float32(rng.uniform(0, 9, (50, 2)) ** 2 / 9)
    ):
        logits = layer("logits", np.tanh(layer("actor", np.hstack([np.eye(4)[turn], place]))))
        assert actor.act({"turn": turn, "place": place}) == logits.argmax()


@pytest.fixture(scope="module")
def whole_file(tmp_path_factory):
    with built(config_of("PPO reals", "old")) as algo:
        return Path(export_weights(algo, tmp_path_factory.mktemp("whole") / "w"))


@given(place=st.floats(0, 1, exclude_max=True), change=st.integers(1, 255), cuts=st.booleans())
def test_a_damaged_file_gives_rlshims_error_or_acts_as_before(whole_file, place, change, cuts):
    data, damaged = bytearray(whole_file.read_bytes()), whole_file.with_name("damaged")
    at, (row,) = int(place * len(data)), observations_of("PPO reals", 1)
    data[at] ^= change
    damaged.write_bytes(data[:at] if cuts else data)
    try:
        action = Actor.load(damaged).act(row)
    except RlshimError as error:
        assert "damaged" in str(error)
    else:
        assert_same(action, Actor.load(whole_file).act(row))


class NeedsSimulator(sampling(BOX, WIDE)):
    def __init__(self):
        assert os.environ["SIMULATOR"]


def test_one_policy_acts_without_its_env(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("SIMULATOR", "here")
    config = tiny(NeedsSimulator, stack, observation_filter="MeanStdFilter")
    with built(config) as algo:
        algo.train()
        path, expected = rlshim.save(algo, tmp_path), Actor(algo).act(point(3))
    monkeypatch.delenv("SIMULATOR")
    assert_same(Actor(rlshim.from_checkpoint(path, "default_policy")).act(point(3)), expected)
    with built(
        config.environment(None, observation_space=BOX, action_space=WIDE, num_env_runners=2)
    ) as algo:
        rlshim.restore(algo, path)
        assert_same(Actor(algo).act(point(3)), expected)


def test_a_multi_agent_config_without_an_env_restores(stack, tmp_path):
    config = tiny(
        Pair,
        stack,
        policies={"x", "y"},
        policy_mapping_fn=lambda agent: {"a": "x", "b": "y"}[agent],
    )
    with built(config) as algo:
        path, expected = (
            rlshim.save(algo, tmp_path),
            Actor(algo, "y").act_batch([point(0), point(9)]),
        )
    with built(config.environment(None, observation_space=BOX, action_space=TWO)) as algo:
        rlshim.restore(algo, path)
        assert Actor(algo, "y").act_batch([point(0), point(9)]) == expected


@pytest.mark.skipif(
    native.RAY < (2, 40), reason="not run: this release stacks frames in another way"
)
def test_actor_stacks_frames_and_refuses_a_connector_after_the_module():
    from ray.rllib.connectors.connector_v2 import ConnectorV2
    from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
    from ray.rllib.connectors.learner.frame_stacking import FrameStackingLearner

    env = sampling(spaces.Box(0, 9, (10, 10, 1), np.float32), TWO)
    config = tiny(env, "new", model={"conv_filters": [[2, [4, 4], 2]]})
    config.env_runners(env_to_module_connector=lambda env: FrameStackingEnvToModule(num_frames=3))
    with built(
        config.training(learner_connector=lambda *_: FrameStackingLearner(num_frames=3))
    ) as algo:
        assert metrics(algo.train()).losses
        actor, seen = Actor(algo), []
        native.sampler(algo).module.encoder.register_forward_pre_hook(
            lambda _, x: seen.append(x[0]["obs"])
        )
        for value in (1, 2):
            actor.act(np.full((10, 10, 1), value))
    assert seen[-1][0, 0, 0].tolist() == [0, 1, 2]
    safety = type("Safety", (ConnectorV2,), {"__call__": lambda self, *, batch, **_: batch})
    with built(
        tiny(Walk, "new", module_to_env_connector=lambda env: safety())
    ) as algo, pytest.raises(UnsupportedError, match="connector Safety"):
        Actor(algo)


@pytest.mark.thorough
@pytest.mark.skipif(native.RAY < (2, 45), reason="not run: this release always has a local runner")
def test_without_a_local_runner(tmp_path):
    settings = {"create_local_env_runner": False, "observation_filter": "MeanStdFilter", "lr": 0.1}
    with built(tiny(sampling(BOX, WIDE), "new", num_env_runners=1, **settings)) as algo:
        actor = Actor(algo)
        before = actor.act(point(3))
        algo.train()
        path, saved = rlshim.save(algo, tmp_path), actor.act(point(3))
        assert (algo.env_runner is None) == (native.RAY not in ((2, 47), (2, 48)))
        assert not np.allclose(saved, before)
        assert_same(Actor.load(export_weights(path, tmp_path / "w")).act(point(3)), saved)
        algo.train()
        rlshim.restore(algo, path)
        assert_same(actor.act(point(3)), saved)
        assert rlshim.metrics(algo.train()).env_steps_lifetime == 40


@pytest.mark.parametrize(
    ("algorithm", "runners"),
    [("IMPALA", 0), pytest.param("APPO", 1, marks=pytest.mark.boundary)],
)
def test_what_a_thread_has_learnt_is_what_acts_and_is_exported(algorithm, runners, stack, tmp_path):
    env, seen = sampling(BOX, WIDE), BOX.sample()
    with built(tiny(env, stack, algorithm, lr=0.05, num_env_runners=runners)) as algo:
        early = rlshim.Actor(algo)
        untrained = early.act(seen)
        train_until_still(algo, "default_policy")
        assert not np.allclose(early.act(seen), untrained, atol=1e-3)
        stored = rlshim.Actor.load(rlshim.export_weights(algo, tmp_path / "weights"))
        np.testing.assert_allclose(rlshim.Actor(algo).act(seen), stored.act(seen), atol=1e-4)
    assert not np.allclose(
        rlshim.Actor(algo).act(seen), untrained, atol=1e-3
    )  # once it has stopped
