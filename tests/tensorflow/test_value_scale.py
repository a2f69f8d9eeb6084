"""With TensorFlow too, PPO's critic learns at any scale of reward, and stays in the env's units."""

import math
import warnings

import numpy as np
import pytest
import ray
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.fcnet import FullyConnectedNetwork
from ray.rllib.models.tf.tf_modelv2 import TFModelV2
from ray.rllib.utils.framework import try_import_tf

import rlshim
from rlshim import Actor, metrics, spaces
from rlshim.errors import ConfigError, ConfigWarning
from tests.support import native
from tests.support.configs import built
from tests.support.envs import BOX, TWO, point
from tests.support.paying import Paying, paid, truth, values_of

pytestmark = pytest.mark.usefixtures("local_ray")
_, tf, _ = try_import_tf()


def paid_with_tf(pay, **settings):
    return paid(pay, "old", **{"framework": "tf", **settings})


def train(algo, iterations=20):
    return [metrics(algo.train()) for _ in range(iterations)][-1]


class Steered(Paying):
    action_space = spaces.Box(-1.0, 1.0, (1,), np.float32)


class Seeing(Paying):
    observation_space = spaces.Dict({"x": BOX, "image": spaces.Box(0, 1, (4, 4, 1), np.float32)})

    @staticmethod
    def seen(x):
        return {"x": x, "image": np.full((4, 4, 1), x.max() / 3, np.float32)}

    def reset(self, *, seed=None, options=None):
        return self.seen(super().reset()[0]), {}

    def step(self, action):
        x, *rest = super().step(action)
        return self.seen(x), *rest


@pytest.mark.parametrize(("pay", "shares"), [(-600.0, False), (600.0, True), (0.3, True)])
def test_it_learns_values_of_any_size(pay, shares):
    with built(paid_with_tf(pay, model_config={"vf_share_layers": shares})) as algo:
        first = train(algo, 1).value_loss["default_policy"]
        train(algo)
        assert values_of(Actor(algo)) == truth(pay)
    assert first == pytest.approx(2.1 * pay**2, rel=0.7)  # the mean square of the true values


@pytest.mark.parametrize("model", [{"use_lstm": True}, {"use_attention": True}])
def test_a_critic_with_memory_learns_them(model):
    with built(paid_with_tf(600.0, lr=0.003, model_config={**model, "max_seq_len": 3})) as algo:
        assert train(algo, 30).value_loss["default_policy"] < 80**2


def test_a_critic_of_images_and_numbers_learns_them():
    config = paid_with_tf(600.0, model_config={"conv_filters": [[2, [4, 4], 1]]})
    config.env_runners(compress_observations=True)
    with built(config.environment(Seeing)) as algo:
        train(algo)
        actor = Actor(algo)
        assert [actor.predict(Seeing.seen(point(t))).value for t in range(3)] == truth(600.0)


def test_a_policy_with_one_output_is_not_taken_for_the_critic():
    config = paid_with_tf(600.0, model_config={"free_log_std": True}).environment(Steered)
    with built(config) as algo:
        train(algo)
        assert values_of(Actor(algo)) == truth(600.0)
        assert abs(algo.get_policy().compute_single_action(point(1), explore=False)[0]) < 5


class Unequal(rlshim.MultiAgentEnv):
    possible_agents = ["rich", "poor"]
    observation_space, action_space = BOX, TWO

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return dict.fromkeys(self.possible_agents, point(0)), {}

    def step(self, actions):
        self.t += 1
        seen = dict.fromkeys(self.possible_agents, point(self.t))
        return seen, {"rich": 600.0, "poor": 0.3}, {"__all__": self.t == 3}, {"__all__": False}, {}


def test_each_policy_has_its_scale_with_a_remote_runner_and_after_a_restore(tmp_path):
    def scales(algo):
        return [dict(algo.get_policy(name).rlshim_value_scales) for name in ("rich", "poor")]

    config = paid_with_tf(0.0, num_env_runners=1).environment(Unequal)
    config.multi_agent(policies=["rich", "poor"], policy_mapping_fn=lambda agent_id: agent_id)
    with built(config) as algo:
        train(algo, 2)
        path, before = rlshim.save(algo, tmp_path), scales(algo)
    with native.stopping(rlshim.from_checkpoint(path)) as algo:
        assert scales(algo) == before != [{}, {}]
        train(algo)
        assert values_of(Actor(algo, "rich")) == truth(600.0)
        assert values_of(Actor(algo, "poor")) == truth(0.3)


class Watching(rlshim.Callbacks):
    def on_learn_on_batch(self, *, policy, train_batch, result):
        result["target"] = float(np.max(train_batch["value_targets"]))
        result["value"] = float(policy.compute_single_action(point(0))[2]["vf_preds"])


@pytest.mark.parametrize("traces", [False, True])
def test_tf2_learns_them_and_a_callback_sees_the_envs_units(traces):
    """In a process of its own, since TensorFlow cannot leave the mode of graphs."""

    @ray.remote(max_calls=1)
    def run():
        config = paid_with_tf(600.0, framework="tf2", eager_tracing=traces, callbacks=Watching)
        with built(config) as algo:
            train(algo)
            seen = algo.train()["info"]["learner"]["default_policy"]["custom_metrics"]
            return values_of(Actor(algo)), seen

    values, seen = ray.get(run.remote())
    assert values == truth(600.0)
    assert [seen["target"], seen["value"]] == pytest.approx([1050, 1050], rel=0.1)


class Scoring(TFModelV2):
    """One layer scores each action, so its bias has no effect, and it starts at 0."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        layers, seen = tf.keras.layers, tf.keras.Input(BOX.shape)
        hidden = layers.Dense(32, activation="tanh")(seen)
        scores = layers.Dense(1, kernel_initializer="zeros")(layers.Reshape((2, 16))(hidden))
        self.net = tf.keras.Model(seen, [scores[..., 0], layers.Dense(1, name="worth")(hidden)])

    def forward(self, input_dict, state, seq_lens):
        logits, self.values = self.net(input_dict["obs"])
        return logits, state

    def value_function(self):
        return self.values[:, 0]


def test_a_layer_that_scores_each_action_is_not_taken_for_the_critic():
    ModelCatalog.register_custom_model("Scoring", Scoring)
    with built(paid_with_tf(600.0, model_config={"custom_model": "Scoring"})) as algo:
        train(algo, 30)
        assert values_of(Actor(algo)) == truth(600.0)
        policy = algo.get_policy()
        before = policy.get_weights()
        policy.rlshim_multiply_values(2.0)
        scaled = [name for name, x in policy.get_weights().items() if np.any(x != before[name])]
    assert ["worth" in name for name in scaled] == [True, True]


class Tripled(FullyConnectedNetwork):
    def value_function(self):
        return 3 * super().value_function()


class Bounded(FullyConnectedNetwork):
    def value_function(self):
        return 8 * tf.tanh(super().value_function())


class WithOwnLoss(FullyConnectedNetwork):
    def custom_loss(self, policy_loss, loss_inputs):
        return policy_loss


@pytest.mark.parametrize(
    ("model", "pay", "warns"), [(Tripled, 600.0, 0), (Bounded, 2.0, 1), (WithOwnLoss, 2.0, 1)]
)
def test_a_model_of_ones_own_learns_true_values_whether_or_not_they_can_be_scaled(
    model, pay, warns
):
    ModelCatalog.register_custom_model(model.__name__, model)
    config = paid_with_tf(pay, model_config={"custom_model": model.__name__})
    with built(config) as algo, warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        train(algo, 30)
        assert values_of(Actor(algo)) == truth(pay)
    assert (
        sum(x.category is ConfigWarning and "normalised" in str(x.message) for x in said) == warns
    )


@pytest.mark.parametrize("settings", [{"vf_clip_param": 10.0}, {"simple_optimizer": False}])
def test_these_keep_rllibs_loss_and_refuse_the_setting(settings):
    with built(paid_with_tf(600.0, **settings)) as algo:
        before = values_of(Actor(algo))
        train(algo, 2)
        if native.RAY >= (1, 12):  # before that, the cap is on the change of a value
            assert values_of(Actor(algo)) == before
        train(algo, 18)
        assert algo.config["vf_clip_param"] == 10.0 and max(values_of(Actor(algo))) < 150
    with pytest.raises(ConfigError, match=f"normalize_values.*{next(iter(settings))}"):
        paid_with_tf(600.0, normalize_values=True, **settings).to_native()


def test_an_infinite_cap_may_be_stated():
    assert paid_with_tf(1.0, vf_clip_param=math.inf).normalize_values
