"""A user's override of a method that rlshim hooks is called, and rlshim's work is still done."""

import pytest

import rlshim
from rlshim._hooks import Order, hook
from rlshim._releases.members import name_of
from rlshim.errors import UnsupportedError
from tests.support import native
from tests.support.configs import built, tiny
from tests.support.envs import Pair, Walk

pytestmark = pytest.mark.usefixtures("local_ray")


def counting(config, names, calls):
    """Builds a subclass of the algorithm that notes each call of these methods."""

    def override(name):
        def method(self, *args, **kwargs):
            calls.append(name)
            return getattr(super(own, self), name)(*args, **kwargs)

        return method

    own = type("Own", (config.algo_class,), {name: override(name) for name in names})
    return native.stopping(own(config=config.to_native()))


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "BC", "MARWIL"])
def test_an_override_of_the_training_step_is_called(algorithm, stack, tmp_path):
    config, calls = tiny(Walk, stack, algorithm), []
    if algorithm in ("BC", "MARWIL"):
        rlshim.record(Walk, lambda observation: 4, tmp_path, episodes=10)
        config.offline_data(input_=str(tmp_path))
    step = name_of("Algorithm.training_step")
    with counting(config, [step, "cleanup"], calls) as algo:
        assert rlshim.metrics(algo.train()).losses
        assert type(algo).__name__ == "Own" and step in calls
    assert calls[-1] == "cleanup"


def test_an_override_of_evaluate_gets_rlshims_figures(stack):
    config, calls = tiny(Pair, stack, evaluation_interval=1, evaluation_duration=2), []
    with counting(config, ["evaluate"], calls) as algo:
        algo.train()
        calls.clear()
        assert rlshim.metrics(algo.evaluate()).episode_return_mean == 6
    assert calls == ["evaluate"]


def test_a_method_that_is_gone_cannot_be_hooked(stack):
    with built(tiny(Pair, stack)) as algo, pytest.raises(UnsupportedError, match="has no .*gone"):
        hook(algo, "gone", print, Order.GUARD)
