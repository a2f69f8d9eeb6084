"""Plain RLlib and rlshim, interleaved in one run: `python benchmarks/run.py [old|new]`.

A ratio is rlshim's speed over plain RLlib's, as the median of back-to-back pairs.
"""

import gc
import logging
import statistics
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import ray
import torch
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

import rlshim
from rlshim import spaces
from rlshim.stacks.local import local_cluster

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import native  # RLlib's own config, for each release

FIVE_VALUES = bool(rlshim.supports("truncation"))


def idle_env(base, agents, shape, keyed):
    """An env that does no work, written as this Ray wants it, so that plain RLlib can run it."""
    ids = [f"agent_{i}" for i in range(agents)]
    box, choice = spaces.Box(0.0, 1.0, shape, np.float32), spaces.Discrete(4)
    seen = np.zeros(shape, np.float32)

    class Idle(base):
        def __init__(self, config=None):
            self._agent_ids, self.agents, self.possible_agents = set(ids), ids, ids
            self.observation_space = spaces.Dict(dict.fromkeys(ids, box)) if keyed else box
            self.action_space = spaces.Dict(dict.fromkeys(ids, choice)) if keyed else choice
            self._skip_env_checking = True
            super().__init__()

        def reset(self, *, seed=None, options=None):
            self.t = 0
            observations = dict.fromkeys(ids, seen)
            return (observations, {}) if FIVE_VALUES else observations

        def step(self, actions):
            self.t += 1
            flags = [{"__all__": self.t == 50}, {"__all__": False}][: 1 + FIVE_VALUES]
            return dict.fromkeys(ids, seen), dict.fromkeys(ids, 1.0), *flags, {}

    return Idle


def compare(plain, shimmed, rounds):
    """Seconds for one plain call, and the speed ratio."""
    pairs = []
    for number in range(-2, rounds):  # two to warm up
        seconds = {}
        for function in (plain, shimmed)[:: 1 if number % 2 else -1]:
            gc.collect(0)
            start = time.process_time()
            function()
            seconds[function] = time.process_time() - start
        pairs += [(seconds[plain], seconds[shimmed])] if number >= 0 else []
    return statistics.median(p for p, _ in pairs), statistics.median(p / s for p, s in pairs)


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
    sizes = {"fragment": steps, "batch": steps}
    with native.ppo(plain_env, stack, **sizes) as plain, native.ppo(
        shim_env, stack, **sizes
    ) as imported, native.stopping(shim_config(shim_env, stack, steps).build_algo()) as configured:
        samplers = [native.sampler(algo) for algo in (plain, imported, configured)]
        samples = [lambda sampler=sampler: sampler.sample() for sampler in samplers]
        seconds, by_import = compare(samples[0], samples[1], rounds)
        _, by_config = compare(samples[0], samples[2], rounds)
        memory = peak_memory(samples[1]) / peak_memory(samples[0])
    print(
        f"{title}: plain {seconds / steps * 1e3:.2f} ms a step; import alone {by_import:.3f}, "
        f"rlshim's config {by_config:.3f}; peak memory x{memory:.2f}"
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
            lambda: [plain() for _ in range(100)], lambda: [actor.act(seen) for _ in range(100)], 15
        )
    rival = "compute_single_action" if stack == "old" else "a bare forward pass"
    print(f"Actor: {rival} {seconds * 10:.3f} ms; ratio {ratio:.2f}")


def import_time():
    code = "import time; t = time.perf_counter(); import rlshim; print(time.perf_counter() - t)"
    runs = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
    print(f"import rlshim: {statistics.median(runs) * 1e3:.1f} ms")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    with local_cluster():
        for stack in sys.argv[1:] or native.STACKS:
            print(f"Ray {ray.__version__}, {stack} API stack")
            sampling("8 agents", stack, 8, (8,), steps=25, rounds=30)
            sampling("8 agents, 42x42x3 images", stack, 8, (42, 42, 3), steps=2, rounds=10)
            sampling("1,000 agents", stack, 1000, (8,), steps=1, rounds=3)
            acting(stack)
    import_time()
