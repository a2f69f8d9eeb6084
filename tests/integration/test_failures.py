"""An error anywhere reaches the script as itself, and nothing hangs."""

import itertools
import signal
import subprocess
import sys

import numpy as np
import pytest

import rlshim
import rlshim.nn
from rlshim import Actor, metrics
from rlshim.errors import RlshimError
from tests.support import configs
from tests.support.configs import built, tiny
from tests.support.envs import Pair, Walk, point

pytestmark = pytest.mark.usefixtures("local_ray")


class Fragile(Walk):
    def step(self, action):
        raise ZeroDivisionError("the simulator has broken")


def fail_remotely(worker):
    if worker.worker_index:
        raise KeyError("the disk is full")


@pytest.mark.boundary
def test_errors_of_a_remote_runner_and_of_a_function_sent_to_it(stack):
    with built(tiny(Fragile, stack, num_env_runners=1)) as algo:
        with pytest.raises(KeyError, match="the disk is full"):
            algo.workers.foreach_worker(fail_remotely)
        assert algo.workers.foreach_worker(lambda worker: worker.worker_index or 0) == [0, 1]
        with pytest.raises(ZeroDivisionError, match="has broken"):
            algo.train()


@pytest.mark.thorough
def test_a_remote_runner_that_cannot_record_says_so(stack, tmp_path):
    (tmp_path / "a_file").write_text("")
    config = tiny(Walk, stack, num_env_runners=1, output=str(tmp_path / "a_file" / "recording"))
    with pytest.raises(RlshimError, match="a_file"), built(config) as algo:
        algo.train()


class Failing(rlshim.nn.DefaultNetwork):
    def extra_loss(self, batch):
        raise ZeroDivisionError("the loss has broken")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("algorithm", ["APPO", "IMPALA"])
def test_an_error_in_a_learner_thread(algorithm, stack):
    config = tiny(Walk, stack, algorithm, network=Failing)
    with built(config) as algo, pytest.raises(ZeroDivisionError, match="has broken"):
        for _ in range(500):
            algo.train()


@pytest.mark.parametrize("algorithm", ["APPO", "IMPALA"])
def test_a_policy_may_be_missing_from_a_batch(algorithm, stack):
    calls = itertools.count()
    config = tiny(Pair, stack, algorithm, policies={"main", "rare"})
    config.multi_agent(policy_mapping_fn=lambda agent: "main" if next(calls) % 29 else "rare")
    with built(config) as algo:
        configs.train_until_still(algo, "rare", 10)
        assert configs.updates_made(algo, stack, "main") > 1


def test_old_appo_learns_with_an_lstm_and_fragments_that_four_does_not_divide():
    config = tiny(Pair, "old", "APPO", rollout_fragment_length=18, train_batch_size=18)
    config.rl_module(model_config={"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 6})
    with built(config) as algo:
        configs.train_until_still(algo, "shared_policy")
        assert configs.updates_made(algo, "old", "shared_policy") > 0


@pytest.mark.thorough
def test_a_league_grows_past_100_policies(stack):
    with built(tiny(Pair, stack, policies={"main"}, lr=0.01)) as algo:
        before = Actor(algo, "main").predict(point(1)).outputs
        for number in range(102):
            rlshim.add_policy(algo, f"v{number}", copy_of="main")
        rlshim.set_mapping(algo, lambda agent: "main" if agent == "a" else "v0")
        assert list(metrics(algo.train()).losses) == ["main"]
        after = {name: Actor(algo, name).predict(point(1)).outputs for name in ("v0", "main")}
    assert np.array_equal(after["v0"], before) and not np.array_equal(after["main"], before)


@pytest.mark.thorough(also_on_newest=True)
@pytest.mark.skipif(sys.platform == "win32", reason="not run: Windows has no SIGTERM to catch")
def test_sigterm_saves_as_ctrl_c_does(tmp_path):
    file, settings = tmp_path / "e.yaml", "num_env_runners: 0, train_batch_size: 200, num_epochs: 1"
    file.write_text(f"run: PPO\nenv: CartPole-v1\nconfig: {{{settings}}}\n")
    command = [sys.executable, "-m", "rlshim", "train", file, "-o", tmp_path / "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        next(line for line in child.stdout if line.startswith("iteration 2"))
        child.send_signal(signal.SIGTERM)
        child.communicate(timeout=90)
    assert child.returncode == 143 and list(tmp_path.glob("out/*/checkpoint_*"))
