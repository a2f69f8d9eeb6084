"""What plain RLlib trained with its default models goes on in rlshim's default network."""

import importlib
from collections import OrderedDict

import numpy as np
import pytest
import torch
import tree

import rlshim
from rlshim import Actor, metrics, spaces
from rlshim.errors import CheckpointError, SpaceError
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.deployed import sampling
from tests.support.envs import BOX

pytestmark = pytest.mark.usefixtures("local_ray")
THREE = spaces.Discrete(3)
THREE.n = 3  # or RLlib's LSTM gets a size of NumPy's, which torch refuses
# Most releases fail on a Discrete beside a grid.
PART = spaces.Box(0, 1, (3,), np.float32)
GRID, IMAGE = (spaces.Box(0, 1, shape, np.float32) for shape in ((3, 2), (6, 6, 2)))
TEN = spaces.Box(0, 1, (10, 10, 1), np.float32)
CNN = {"conv_filters": [[2, [3, 3], 2], [4, [3, 3], 1]]}
LSTM = {"use_lstm": True, "lstm_cell_size": 5, "max_seq_len": 2, "vf_share_layers": True}
# The observations, the model config, and whether the new stack has a default model for them.
MODELS = {
    "shared MLP": (BOX, {"vf_share_layers": True}, True),
    "heads": (BOX, {"post_fcnet_hiddens": [3], "post_fcnet_activation": "tanh"}, True),
    "CNN": (IMAGE, CNN, True),
    "preset CNN": (TEN, {}, True),
    "LSTM": (BOX, LSTM, True),
    "CNN and LSTM": (IMAGE, {"conv_filters": [[2, [3, 3], 2], [4, [2, 2], 1]], **LSTM}, True),
    "previous": (BOX, {**LSTM, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}, False),
    "grid": (spaces.Dict({"grid": GRID, "k": PART, "x": BOX}), {"fcnet_hiddens": [4, 3]}, False),
    "image in a Dict": (spaces.Dict({"a": BOX, "image": IMAGE, "z": PART}), CNN, False),
    "images alone": (spaces.Tuple([IMAGE, IMAGE]), CNN, False),
}


def plain_ppo(env, stack, model):
    algorithm, config = native.ppo_config(env, stack, multi=False, model=model, lr=0.05)
    if stack == "new" and native.RAY >= (2, 38):
        config.model = importlib.import_module("ray.rllib.models").MODEL_DEFAULTS.copy()
        today = {key.replace("post_", "head_"): value for key, value in model.items()}
        config.rl_module(model_config={**native.SMALL, **today})
    elif stack == "new" and native.RAY >= (2, 12):
        config.rl_module(model_config_dict={**native.SMALL, **model, "uses_new_env_runners": True})
    return native.stopping(algorithm(config=config))


def on_old_stack(algo, rows):
    state, before, found = algo.get_policy().get_initial_state(), 0, []
    for t, row in enumerate(rows):
        before, state, extras = algo.compute_single_action(
            row, state, prev_action=before, prev_reward=t / 4, explore=False, full_fetch=True
        )
        found.append(np.append(extras["action_dist_inputs"], extras["vf_preds"]))
    return found


def on_new_stack(algo, rows):
    module, found = configs.network(algo, "new", "default_policy"), []
    state = tree.map_structure(lambda x: torch.as_tensor(x)[None], module.get_initial_state())
    for row in rows:
        seen = torch.from_numpy(row)[None]
        with torch.no_grad():
            encoded = module.encoder(
                {"obs": seen[None], "state_in": state} if state else {"obs": seen}
            )
            parts = (
                module.pi(encoded["encoder_out"]["actor"]),
                module.vf(encoded["encoder_out"]["critic"]),
            )
        state = encoded.get("state_out")
        found.append(torch.cat(parts, -1).numpy().ravel())
    return found


def thoughts(actor, rows):
    found = []
    for t, row in enumerate(rows):
        told = actor.predict(row, reward=t / 4)
        found.append(np.append(told.outputs, told.value))
        actor.act(row, reward=t / 4)
    return found


def moments(algo, stack):
    """The count of updates, and the entries of Adam's two moments that are not zero."""
    if stack == "old":
        (optimizer,) = algo.get_policy()._optimizers
    else:
        ((_, optimizer),) = configs.learner_of(algo).get_optimizers_for_module("default_policy")
    states = list(optimizer.state.values())
    entries = {
        float(x) for s in states for name in ("exp_avg", "exp_avg_sq") for x in s[name].ravel()
    }
    return {int(state["step"]) for state in states}, entries - {0}


@pytest.mark.parametrize("name", MODELS)
def test_a_plain_checkpoint_is_imported_on_each_stack_and_restored_on_its_own(
    name, stack, tmp_path
):
    space, model, is_on_new = MODELS[name]
    if stack == "new" and not is_on_new:
        pytest.skip("not run: RLlib has no such default model on this stack")
    if name in ("grid", "image in a Dict") and native.RAY < (2, 1):
        pytest.skip("not run: RLlib neither trains nor stores the encoders of these parts here")
    env, rows = sampling(space, THREE), [space.sample() for _ in range(3)]
    with plain_ppo(env, stack, model) as plain:
        plain.train()
        expected = (on_old_stack if stack == "old" else on_new_stack)(plain, rows)
        saved_moments = moments(plain, stack)
        plain.save(str(tmp_path / "plain"))
    for other in native.STACKS:
        with built(tiny(env, other, model_config=model)) as algo:
            (rlshim.restore if other == stack else rlshim.import_weights)(algo, tmp_path / "plain")
            np.testing.assert_allclose(thoughts(Actor(algo), rows), expected, atol=1e-5)
            assert other != stack or moments(algo, stack) == saved_moments
            stored = Actor.load(rlshim.export_weights(algo, tmp_path / "weights"))
            np.testing.assert_allclose(thoughts(stored, rows), expected, atol=1e-5)
            assert metrics(algo.train()).losses
            expected_later, path = thoughts(Actor(algo), rows), rlshim.save(algo, tmp_path / other)
    with native.stopping(rlshim.from_checkpoint(path)) as again:
        np.testing.assert_allclose(thoughts(Actor(again), rows), expected_later, atol=1e-6)
        assert metrics(again.train()).losses


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"conv_filters": [[2, 3, 1], [4, 3, 2]]}, "strides in conv_filters"),
        ({"conv_activation": "tanh"}, "activation after actor.cnns.0.0: saved relu, built tanh"),
        ({"conv_filters": [[3, 3, 2], [4, 3, 1]]}, "shape of actor.cnns.0.0.weight"),
    ],
)
def test_another_cnn_is_refused(change, complaint, stack, tmp_path):
    if native.RAY < (2, 1) and "shape" not in complaint:
        pytest.skip("not run: this release stores no config")
    env = sampling(IMAGE, THREE)
    with plain_ppo(env, stack, CNN) as plain:
        plain.save(str(tmp_path))
    config = tiny(env, stack, model_config={**CNN, **change})
    with built(config) as algo, pytest.raises(CheckpointError, match=complaint):
        rlshim.import_weights(algo, tmp_path)


@pytest.mark.parametrize(
    "settings", [{"hiddens": [4]}, {"hiddens": []}, {"hiddens": [], "dueling": False}], ids=str
)
def test_dqn_goes_on_with_its_q_values_and_its_optimizer(settings, stack, tmp_path):
    config = tiny(sampling(BOX, THREE), stack, "DQN", lr=0.05, **settings)
    rows = [BOX.sample() for _ in range(3)]
    with built(config.copy().rl_module(network="rllib")) as source, built(config) as algo:
        source.train()
        rlshim.restore(algo, rlshim.save(source, tmp_path))
        first, second = ([Actor(x).predict(row).q_values for row in rows] for x in (source, algo))
        np.testing.assert_allclose(second, first, atol=1e-5)
        (updates, entries), (own_updates, own_entries) = (
            moments(source, stack),
            moments(algo, stack),
        )
        assert updates == own_updates and entries <= own_entries
        assert metrics(algo.train()).losses


@pytest.mark.boundary
def test_an_import_that_reshapes_reaches_remote_runners(tmp_path):
    space, model, _ = MODELS["CNN and LSTM"]
    env = sampling(space, THREE)
    with plain_ppo(env, "old", model) as plain:
        plain.save(str(tmp_path))
    with built(tiny(env, native.STACKS[-1], model_config=model, num_env_runners=1)) as algo:
        algo.train()
        rlshim.import_weights(algo, tmp_path)
        assert all(metrics(algo.train()).losses for _ in range(2))


@pytest.mark.parametrize("keys", [("camera", "place"), ("place", "camera")])
def test_an_image_beside_a_vector_in_either_order(keys):
    parts = {"camera": spaces.Box(0.0, 1.0, (10, 10, 3), np.float32), "place": BOX}
    space = spaces.Dict(OrderedDict((key, parts[key]) for key in keys))
    config = tiny(sampling(space, spaces.Discrete(2)), "old", network="rllib")
    config.rl_module(model_config={"conv_filters": [[4, [10, 10], 1]]})
    if native.RAY < (1, 12) and keys[0] == "place":
        with pytest.raises(SpaceError, match="Sort the keys"):
            config.build_algo()
    else:
        with built(config) as algo:
            assert metrics(algo.train()).losses
