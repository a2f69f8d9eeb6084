"""A network's own term in the loss: the rows that it gets, and its gradient, worked out by hand."""

import numpy as np
import pytest
import torch
from ray.rllib.models.torch.fcnet import FullyConnectedNetwork

import rlshim
import rlshim.nn
from rlshim import Actor, metrics, spaces
from rlshim._releases.profile import installed_profile
from rlshim._weights.portable import take_snapshot
from rlshim.errors import ConfigError
from tests.support import configs
from tests.support.configs import built, tiny

pytestmark = pytest.mark.usefixtures("local_ray")
ALGORITHMS = ["PPO", "APPO", "IMPALA", "DQN"]
LENGTH = 7
BATCHES, GRADIENTS = [], []


class Stairs(rlshim.Env):
    """The next observation and the reward both tell the action, which counts from 5."""

    observation_space = spaces.Dict(
        [("step", spaces.Box(0.0, 9.0, (1,), np.float32)), ("last", spaces.Discrete(2))]
    )
    action_space = spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        self.t = 1
        return {"step": np.float32([1]), "last": 0}, {}

    def step(self, action):
        self.t += 1
        seen = {"step": np.float32([self.t]), "last": action - 5}
        return seen, self.t + 10.0 * (action - 5), False, self.t > LENGTH, {}


class Weighing(rlshim.nn.DefaultNetwork):
    def __init__(self, observation_space, num_outputs, **options):
        super().__init__(observation_space, num_outputs, **options)
        self.scale = torch.nn.Parameter(torch.zeros(()))

    def extra_loss(self, batch):
        BATCHES.append(batch)
        scale = self.scale + 0
        scale.register_hook(lambda gradient: GRADIENTS.append(float(gradient)))
        products = batch.rewards * batch.obs["step"][:, 0] + batch.next_obs["last"]
        return scale * products.mean(), {"rows": len(products), "three": torch.tensor(3.0)}


def weighing(stack, algorithm, **settings):
    BATCHES.clear(), GRADIENTS.clear()
    config = tiny(Stairs, stack, algorithm, network=Weighing, **settings)
    return config.training(n_step=1) if algorithm == "DQN" else config


def scale_of(algo):
    return float(take_snapshot(algo, "default_policy").tensors["scale"])


def noted(learner):
    return BATCHES, GRADIENTS


def train(algo):
    before, reported = len(GRADIENTS), {}
    for _ in range(200):
        reported.update(metrics(algo.train()).custom)
        if configs.stack_name(algo) == "new" and not algo.learner_group.is_local:
            BATCHES[:], GRADIENTS[:] = configs.ask_learner(algo, noted)
        if len(GRADIENTS) > before + 2 and reported:
            return reported
    raise AssertionError("the extra loss is not called")


def assert_rows_and_gradients_follow_the_env():
    assert len(GRADIENTS) > 2
    for gradient, batch in list(zip(GRADIENTS, BATCHES)):
        steps, actions = batch.obs["step"][:, 0].numpy(), batch.actions.numpy()
        assert set(steps) <= set(range(1, LENGTH + 1)) and set(actions) <= {0, 1}
        assert batch.next_obs["step"][:, 0].tolist() == list(steps + 1)
        assert batch.next_obs["last"].tolist() == list(actions)
        by_hand = np.mean((steps + 1 + 10 * actions) * steps + actions)
        assert gradient == pytest.approx(by_hand, rel=1e-5)


@pytest.mark.parametrize("lstm", [False, True])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_rows_are_the_envs_and_the_gradient_is_as_worked_out(algorithm, lstm, stack):
    is_refused = {"DQN": stack == "old", "PPO": False}.get(
        algorithm, stack == "new" and not installed_profile().recurrent_vtrace
    )
    if lstm and is_refused:
        pytest.skip("refused: this algorithm takes no LSTM here")
    config = weighing(stack, algorithm)
    config.rl_module(model_config={"use_lstm": lstm, "lstm_cell_size": 4, "max_seq_len": 3})
    with built(config) as algo:
        assert train(algo)["three"] == 3
        assert scale_of(algo) < 0
    assert_rows_and_gradients_follow_the_env()


def test_each_sampled_row_counts_once_with_a_remote_runner_an_lstm_and_a_restore(stack, tmp_path):
    config = weighing(stack, "PPO", num_env_runners=1, rollout_fragment_length=LENGTH)
    config.training(train_batch_size=4 * LENGTH, minibatch_size=4 * LENGTH)
    config.rl_module(model_config={"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": LENGTH})
    with built(config) as algo:
        train(algo)
        path, saved = rlshim.save(algo, tmp_path), scale_of(algo)
        algo.train()
        rlshim.restore(algo, path)
        assert scale_of(algo) == saved
        assert train(algo)["rows"] == pytest.approx(4 * LENGTH, rel=0.5)
        assert scale_of(algo) < saved
    assert_rows_and_gradients_follow_the_env()
    for batch in BATCHES:
        assert len(set(np.bincount(batch.obs["step"][:, 0].long())[1:])) == 1


def test_its_parameters_stay_out_of_the_way_of_a_weights_file(stack, tmp_path):
    seen = {"step": np.float32([3]), "last": 1}
    with built(weighing(stack, "PPO")) as algo:
        algo.train()
        loaded = Actor.load(rlshim.export_weights(algo, tmp_path / "weights.safetensors"))
        live = Actor(algo).predict(seen)
    assert loaded.predict(seen).outputs == pytest.approx(live.outputs, abs=1e-5)
    assert loaded.predict(seen).value == pytest.approx(live.value, abs=1e-5)


class Levers(Stairs):
    action_space = spaces.Dict(
        [("pull", spaces.Box(10.0, 20.0, (1,), np.float32)), ("lever", spaces.Discrete(2, start=5))]
    )

    def step(self, action):
        seen, _, *rest = super().step(action["lever"])
        return (seen, float(action["pull"][0]), *rest)


def test_nested_actions_are_as_the_env_got_them(stack):
    configs.need("mixed_actions", stack)
    with built(weighing(stack, "PPO").environment(Levers)) as algo:
        algo.train()
    assert BATCHES
    for batch in BATCHES:
        assert batch.actions["pull"][:, 0].tolist() == pytest.approx(batch.rewards.tolist())
        assert batch.actions["lever"].tolist() == batch.next_obs["last"].tolist()


class Pulled(FullyConnectedNetwork):
    def __init__(self, *usual):
        super().__init__(*usual)
        self.extra = torch.nn.Parameter(torch.zeros(()))

    def custom_loss(self, policy_loss, loss_inputs):
        assert loss_inputs["actions"].shape == loss_inputs["obs"].shape[:1]
        return [loss + (self.extra - 3) ** 2 for loss in policy_loss]

    def metrics(self):
        return {"pulled": 1.5}


@pytest.mark.parametrize("algorithm", ["PPO", "IMPALA"])
def test_the_custom_loss_of_a_model_v2_trains_its_parameter(algorithm, stack):
    config = tiny("CartPole-v1", stack, algorithm, model_config={"custom_model": Pulled})
    with built(config) as algo:
        configs.train_until_still(algo, "default_policy", 1)
        assert float(algo.get_policy().model.extra) > 0
        if stack == "new":
            assert any(metrics(algo.train()).custom.get("pulled") == 1.5 for _ in range(50))


def test_what_would_never_be_called_is_refused(stack):
    class Misnamed(Weighing):
        def custom_loss(self, *arguments):
            return 0

    class Overriding(Weighing):
        def forward(self, obs):
            return None

    for network, advice in (Misnamed, "Define extra_loss"), (Overriding, "rlshim.Network"):
        with pytest.raises(ConfigError, match=advice):
            tiny(Stairs, stack, network=network).validate()


def test_a_term_that_is_no_single_number_is_an_error(stack):
    class Unreduced(Weighing):
        def extra_loss(self, batch):
            return self.scale * batch.rewards

    with built(tiny(Stairs, stack, network=Unreduced)) as algo, pytest.raises(
        ConfigError, match="one number"
    ):
        algo.train()
