"""What the benchmarks share: an env, a config, and the timing of rivals in one run."""

import gc
import logging
import random
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import ray

import rlshim
from rlshim import spaces
from rlshim._check.training import local_cluster

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import native  # RLlib's own config, for each release

FIVE_VALUES = bool(rlshim.supports("truncation"))
WARM_UP = 2  # rounds


def idle_env(base, agents, shape, keyed):
    """An env that does no work, written as this Ray wants it, so that plain RLlib can run it."""
    ids = [f"agent_{i}" for i in range(agents)]
    box, choice = spaces.Box(0.0, 1.0, shape, np.float32), spaces.Discrete(4)
    seen = {agent: np.zeros(shape, np.float32) for agent in ids}

    class Idle(base):
        def __init__(self, config=None):
            self._agent_ids, self.agents, self.possible_agents = set(ids), ids, ids
            self.observation_space = spaces.Dict(dict.fromkeys(ids, box)) if keyed else box
            self.action_space = spaces.Dict(dict.fromkeys(ids, choice)) if keyed else choice
            self._skip_env_checking = True
            super().__init__()

        def reset(self, *, seed=None, options=None):
            self.t = 0
            return (dict(seen), {}) if FIVE_VALUES else dict(seen)

        def step(self, actions):
            self.t += 1
            flags = [{"__all__": self.t == 50}, {"__all__": False}][: 1 + FIVE_VALUES]
            return dict(seen), dict.fromkeys(ids, 1.0), *flags, {}

    return Idle


class Ratio:
    """Prints as the median over rounds, and the range of their middle half."""

    def __init__(self, by_round):
        self._quartiles = statistics.quantiles(by_round)

    def __format__(self, spec):
        low, median, high = (format(each, spec) for each in self._quartiles)
        return f"{median} ({low}-{high})"


def compare(plain, *rivals, rounds):
    """Seconds for one plain call, then each rival's speed over it."""
    functions, timings = [plain, *rivals], []
    gc.collect()
    gc.freeze()  # or a scan of all that Ray and torch imported lands on one of them by chance
    for number in range(WARM_UP + rounds):
        seconds = {}
        for function in random.Random(number).sample(functions, len(functions)):
            gc.collect()
            start = time.thread_time()
            function()
            seconds[function] = time.thread_time() - start
        timings.append(seconds)
    gc.unfreeze()
    del timings[:WARM_UP]
    ratios = [Ratio([t[plain] / t[rival] for t in timings]) for rival in rivals]
    return [statistics.median(t[plain] for t in timings), *ratios]


def shim_config(env, stack, steps):
    config = rlshim.PPOConfig().environment(env).api_stack(stack == "new", stack == "new")
    config.env_runners(
        num_env_runners=0, rollout_fragment_length=steps, batch_mode="truncate_episodes"
    )
    config.training(train_batch_size=steps, minibatch_size=steps)
    return config.rl_module(model_config=native.SMALL).debugging(
        log_level="ERROR", log_sys_usage=False
    )


def use_one_thread():
    import torch  # the environments for TensorFlow have none

    torch.set_num_threads(1)


def run_each(*measures):
    """Words on the command line choose among the stacks, and among the measures by name."""
    warnings.simplefilter("ignore", DeprecationWarning)
    logging.disable(logging.WARNING)
    use_one_thread()
    with local_cluster():
        for stack in [name for name in native.STACKS if name in sys.argv] or native.STACKS:
            print(f"Ray {ray.__version__}, {stack} API stack", flush=True)
            for measure in [each for each in measures if each.__name__ in sys.argv] or measures:
                measure(stack)
