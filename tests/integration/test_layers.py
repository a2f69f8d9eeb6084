"""Layer norms and initializers of the default network, and PPO in place of older algorithms."""

import re

import numpy as np
import pytest

import rlshim
from rlshim import Actor, metrics
from rlshim._weights.portable import take_snapshot
from rlshim.errors import ConfigError, UnsupportedError
from tests.support import configs, native
from tests.support.configs import built, said_by, tiny
from tests.support.fixed_critic import Crowd

pytestmark = pytest.mark.usefixtures("local_ray")
SEEN, STATE = np.float32([1, 2, 3]), np.float32([2])
TODAYS = {
    **{"fcnet_kernel_initializer": "orthogonal_", "fcnet_kernel_initializer_kwargs": {"gain": 2.0}},
    **{"fcnet_bias_initializer": "zeros_", "head_fcnet_bias_initializer": "ones_"},
}
OLDER = {
    **{"fcnet_weights_initializer": "orthogonal", "fcnet_weights_initializer_config": {"gain": 2}},
    **{"fcnet_bias_initializer": "zeros_", "post_fcnet_bias_initializer": "ones_"},
}
NORMS = {"fcnet_use_layernorm": True, "head_fcnet_use_layernorm": True, "head_fcnet_hiddens": [4]}


def recipe(stack, keys):
    model = {"fcnet_hiddens": [8, 8], **keys}
    return tiny(Crowd, stack, centralized_critic=True, model_config=model)


@pytest.mark.parametrize("keys", [TODAYS, OLDER])
def test_initializers_reach_every_layer_in_either_spelling(keys, stack):
    with built(recipe(stack, keys)) as algo:
        tensors = take_snapshot(algo, "shared_policy").tensors
    for layer in "actor.0", "actor.1", "critic.0", "critic.1":
        weight = tensors[f"{layer}.weight"]
        assert weight.T @ weight == pytest.approx(4 * np.eye(weight.shape[1]), abs=1e-4)
        assert not tensors[f"{layer}.bias"].any()
    assert (tensors["logits.0.bias"] == 1).all() and (tensors["value.0.bias"] == 1).all()


def test_rllibs_model_gets_them_in_every_layer_or_refuses(stack):
    config = tiny(Crowd, stack, network="rllib")
    config.rl_module(model_config={"fcnet_hiddens": [8, 8], "fcnet_kernel_initializer": "ones_"})
    if stack == "old":
        with pytest.raises(ConfigError, match="default network"):
            config.validate()
        return
    assert said_by(config) == []
    with built(config) as algo:
        tensors = take_snapshot(algo, "shared_policy").tensors
    assert (tensors["actor.0.weight"] == 1).all() and (tensors["actor.1.weight"] == 1).all()


def test_a_misspelt_initializer_is_named_at_build(stack):
    with pytest.raises(ConfigError, match="orthogonal_"):
        recipe(stack, {"fcnet_kernel_initializer": "ortogonal"}).validate()


def by_hand(tensors, layers):
    x = SEEN
    for layer in layers:
        x = tensors[f"{layer}.weight"] @ x + tensors[f"{layer}.bias"]
        if f"{layer}.norm.weight" in tensors:
            x = (x - x.mean()) / np.sqrt(x.var() + 1e-3)
            x = x * tensors[f"{layer}.norm.weight"] + tensors[f"{layer}.norm.bias"]
            x = np.tanh(x) if layer.startswith("actor") else np.maximum(x, 0)
    return x


def test_layer_norms_train_and_travel(stack, tmp_path):
    with built(recipe(stack, {**TODAYS, **NORMS})) as algo:
        algo.train()
        tensors = take_snapshot(algo, "shared_policy").tensors
        file = rlshim.export_weights(algo, tmp_path / "weights.safetensors")
        live = Actor(algo).predict(SEEN, global_state=STATE)
    assert not (tensors["critic.1.norm.weight"] == 1).all()
    expected = by_hand(tensors, ["actor.0", "actor.1", "logits.0", "logits.1"])
    loaded = Actor.load(file).predict(SEEN, global_state=STATE)
    assert live.outputs == pytest.approx(expected, abs=1e-5)
    assert (*loaded.outputs, loaded.value) == pytest.approx((*expected, live.value), abs=1e-4)
    with built(recipe(stack, NORMS)) as algo:
        rlshim.import_weights(algo, file)
        assert Actor(algo).predict(SEEN).outputs == pytest.approx(expected, abs=1e-5)


def test_layer_norms_are_in_onnx(tmp_path):
    runtime = pytest.importorskip("onnxruntime", reason="not run: it needs onnxruntime")
    with built(recipe(native.STACKS[-1], NORMS)) as algo:
        algo.train()
        file = rlshim.export_onnx(algo, tmp_path / "policy.onnx")
        live = Actor(algo).predict(SEEN)
    session = runtime.InferenceSession(str(file))
    (given,) = session.get_inputs()
    (found,) = session.run(["outputs"], {given.name: SEEN[None]})
    assert found[0] == pytest.approx(live.outputs, abs=1e-5)


@pytest.mark.skipif(native.RAY < (2, 61), reason="not run: it needs RLlib's own layer norms")
def test_a_checkpoint_of_rllibs_model_with_layer_norms_goes_on(tmp_path):
    config = tiny(Crowd, "new", model_config={"fcnet_use_layernorm": True})
    with built(config.copy().rl_module(network="rllib")) as algo:
        algo.train()
        path, before = rlshim.save(algo, tmp_path), Actor(algo).predict(SEEN)
    with built(config) as algo:
        rlshim.restore(algo, path)
        after = Actor(algo).predict(SEEN)
    assert after.outputs == pytest.approx(before.outputs, abs=1e-5)


class Bandit(rlshim.Env):
    observation_space = action_space = rlshim.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action), True, False, {}


@pytest.mark.parametrize("algorithm", ["A2C", "A3C", "PG"])
def test_the_settings_that_the_error_gives_let_ppo_do_the_job(algorithm):
    if rlshim.supports(algorithm):
        pytest.skip("not run: this release still has it")
    with pytest.raises(UnsupportedError) as refusal:
        rlshim.AlgorithmConfig(algorithm).environment(Bandit).build_algo()
    settings = dict(re.findall(r"(\w+)='?([\w.]*\w)", str(refusal.value)))
    config = rlshim.PPOConfig().environment(Bandit).update_from_dict(settings)
    with built(config.env_runners(num_env_runners=0).debugging(seed=0)) as algo:
        chances = [Actor(algo).predict(0).probabilities[1]]
        for _ in range(3):
            assert metrics(algo.train()).losses
            chances.append(Actor(algo).predict(0).probabilities[1])
        assert configs.updates_made(algo, configs.stack_name(algo), "default_policy") == 3
    assert chances == sorted(chances) and chances[-1] > chances[0] + 0.01
