"""Plain RLlib and rlshim, interleaved in one run: `python benchmarks/run.py [old|new]`.

A ratio is rlshim's speed over plain RLlib's, as the median over rounds in which each samples
once. A second plain RLlib takes part too, and its distance from 1 shows the noise.
"""

import contextlib
import gc
import logging
import random
import statistics
import subprocess
import sys
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import ray
import torch
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

import rlshim
from rlshim import spaces
from rlshim.algo.local_cluster import local_cluster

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
    ratios = [statistics.median(t[plain] / t[rival] for t in timings) for rival in rivals]
    return [statistics.median(t[plain] for t in timings), *ratios]


def peak_memory(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def shim_config(env, stack, steps):
    config = rlshim.PPOConfig().environment(env).api_stack(stack == "new", stack == "new")
    config.env_runners(
        num_env_runners=0, rollout_fragment_length=steps, batch_mode="truncate_episodes"
    )
    config.training(train_batch_size=steps, minibatch_size=steps)
    return config.rl_module(model_config=native.SMALL).debugging(
        log_level="ERROR", log_sys_usage=False
    )


def sampling(title, stack, agents, shape, steps, rounds):
    plain_env = idle_env(RLlibMultiAgentEnv, agents, shape, keyed=stack == "new")
    shim_env = idle_env(rlshim.MultiAgentEnv, agents, shape, keyed=False)
    with contextlib.ExitStack() as built:
        algos = [
            built.enter_context(native.ppo(env, stack, fragment=steps, batch=steps))
            for env in (plain_env, plain_env, shim_env)
        ]
        configured = shim_config(shim_env, stack, steps).build_algo()
        algos.append(built.enter_context(native.stopping(configured)))
        samples = [native.sampler(algo).sample for algo in algos]
        seconds, control, by_import, by_config = compare(*samples, rounds=rounds)
        plain_bytes, shim_bytes = peak_memory(samples[0]), peak_memory(samples[3])
    print(
        f"{title}: plain {seconds / steps * 1e3:.2f} ms a step; a second plain {control:.3f}, "
        f"import alone {by_import:.3f}, rlshim's config {by_config:.3f}; "
        f"peak memory {plain_bytes / 2**20:.2f} MiB plain, {shim_bytes / 2**20:.2f} MiB rlshim"
    )


def acting(stack):
    config = shim_config(idle_env(rlshim.MultiAgentEnv, 2, (8,), keyed=False), stack, 8)
    seen = np.zeros(8, np.float32)
    with native.stopping(
        config.rl_module(model_config={"fcnet_hiddens": [256, 256]}).build_algo()
    ) as algo:
        actor = rlshim.Actor(algo)
        module = native.sampler(algo).module["shared_policy"] if stack == "new" else None

        def plain():
            if module is None:
                return algo.compute_single_action(seen, policy_id="shared_policy", explore=False)
            with torch.no_grad():
                output = module.forward_inference({"obs": torch.from_numpy(seen[None])})
            return int(output["action_dist_inputs"].argmax())

        seconds, ratio = compare(
            lambda: [plain() for _ in range(100)],
            lambda: [actor.act(seen) for _ in range(100)],
            rounds=50,
        )
    rival = "compute_single_action" if stack == "old" else "a bare forward pass"
    print(f"Actor: {rival} {seconds * 10:.3f} ms; ratio {ratio:.2f}")


def import_time():
    code = "import time; t = time.perf_counter(); import rlshim; print(time.perf_counter() - t)"
    runs = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
    print(f"import rlshim: {statistics.median(runs) * 1e3:.1f} ms")


if __name__ == "__main__":
    warnings.simplefilter("ignore", DeprecationWarning)
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    with local_cluster():
        for stack in sys.argv[1:] or native.STACKS:
            print(f"Ray {ray.__version__}, {stack} API stack")
            sampling("8 agents", stack, 8, (8,), steps=10, rounds=200)
            sampling("8 agents, 42x42x3 images", stack, 8, (42, 42, 3), steps=4, rounds=20)
            sampling("1,000 agents", stack, 1000, (8,), steps=1, rounds=9)
            acting(stack)
    import_time()
