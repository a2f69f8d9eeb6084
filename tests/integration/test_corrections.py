"""A method that rlshim holds still exists, and RLlib no longer calls it. The run must stop."""

import time

import numpy as np
import pytest

import rlshim
from rlshim import spaces
from rlshim._hooks import rllibs_method
from rlshim._releases.members import name_of
from rlshim._releases.profile import installed_profile
from rlshim._stacks.old import wrapped_model
from rlshim.errors import UnsupportedError
from tests.support import native
from tests.support.configs import built, learner_of, need, policies_of, tiny
from tests.support.envs import BOX, Pair, point

pytestmark = pytest.mark.usefixtures("local_ray")


def bypass(target, name):
    """RLlib's own method now runs, as if its callers had been given another."""
    vars(target)[name] = rllibs_method(target, name)


def assert_stops(algo, correction, *, iterations=1):
    with pytest.raises(UnsupportedError, match=f"correction of the {correction} was needed"):
        for _ in range(iterations):
            assert not rlshim.metrics(algo.train()).losses, "it has learnt, and said nothing"
            time.sleep(0.01)


def test_the_targets_of_vtrace(stack):
    with built(tiny(Pair, stack, "APPO")) as algo:
        if stack == "old":
            bypass(policies_of(algo)[0], "_multi_gpu_parallel_grad_calc")
        elif learner_of(algo) is None:
            pytest.skip("not run: this release learns in another process")
        else:
            bypass(learner_of(algo), "_set_slicing_by_batch_id")
        assert_stops(algo, "targets", iterations=300)


def test_the_targets_of_postprocessing():
    with built(tiny(Pair, "old")) as algo:
        bypass(policies_of(algo)[0], "postprocess_trajectory")
        assert_stops(algo, "targets")


def test_the_cuts():
    need("idle_agents", "new")
    with built(tiny(Pair, "new", batch_mode="truncate_episodes")) as algo:
        bypass(native.sampler(algo), name_of("MultiAgentEnvRunner._sample"))
        assert_stops(algo, "cuts")


def test_the_pace(stack):
    if installed_profile().replays_in_execution_plan:
        pytest.skip("not run: this release has no training step")
    with built(tiny(Pair, stack, "DQN")) as algo:
        bypass(algo, name_of("Algorithm.training_step"))
        assert_stops(algo, "pace")


class Masked(Pair):
    observation_space = spaces.Dict({"observations": BOX, "action_mask": spaces.MultiBinary(2)})

    def observe(self, agent):
        return {"observations": point(self.t), "action_mask": np.ones(2, np.int8)}


def test_the_masks(stack, monkeypatch):
    monkeypatch.setattr(wrapped_model._LogitMasking, "forward", wrapped_model._Unpacking.run)
    config = tiny(Masked, stack, network="rllib").environment(action_mask_key="action_mask")
    with built(config) as algo:
        if stack == "new":
            head = native.sampler(algo).module["shared_policy"].pi
            own = rllibs_method(head, "forward")
            vars(head)["forward"] = lambda embedding: own(embedding[..., :-2])
        assert_stops(algo, "masks")


def test_the_results(stack):
    with built(tiny(Pair, stack)) as algo:
        callbacks = algo.callbacks[0] if isinstance(algo.callbacks, list) else algo.callbacks
        callbacks.on_train_result = lambda **_: None
        with pytest.raises(UnsupportedError, match="correction of the results was needed"):
            algo.train()
