"""Sampling and acting, beside plain RLlib: `python benchmarks/run.py`.

A ratio is rlshim's speed over plain RLlib's, as the median over rounds in which each samples
once. A second plain RLlib takes part too, and its distance from 1 shows the noise.
"""

import contextlib
import gc
import resource
import statistics
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import torch
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv
from side_by_side import FIVE_VALUES, compare, idle_env, native, run_each, shim_config

import rlshim
from rlshim import spaces
from rlshim._codecs.backports import gym

COPIES = 256


def peak_memory(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def page_faults(function):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    function()
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


def collections(function):
    """How many garbage collections of each generation one call brings on, and their share of it."""
    counts, moments = [0, 0, 0], []

    def note(phase, info):
        counts[info["generation"]] += phase == "start"
        moments.append(time.thread_time())

    gc.collect()
    gc.freeze()
    gc.callbacks.append(note)
    start = time.thread_time()
    function()
    seconds = time.thread_time() - start
    gc.callbacks.remove(note)
    gc.unfreeze()
    return f"{counts} ({(sum(moments[1::2]) - sum(moments[::2])) / seconds:.0%} of the time)"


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
        faults = [page_faults(sample) for sample in samples]
        plain_bytes, shim_bytes = peak_memory(samples[0]), peak_memory(samples[3])
        plain_gc, shim_gc = collections(samples[0]), collections(samples[3])
    print(
        f"{title}: plain {seconds / steps * 1e3:.2f} ms a step; a second plain {control:.3f}, "
        f"import alone {by_import:.3f}, rlshim's config {by_config:.3f}; "
        f"peak memory {plain_bytes / 2**20:.2f} MiB plain, {shim_bytes / 2**20:.2f} MiB rlshim; "
        f"collections {plain_gc} plain, {shim_gc} rlshim; page faults {faults}"
    )


def small(stack):
    sampling("8 agents", stack, 8, (8,), steps=10, rounds=200)


def images(stack):
    sampling("8 agents, 42x42x3 images", stack, 8, (42, 42, 3), steps=4, rounds=20)


def crowd(stack):
    sampling("1,000 agents", stack, 1000, (8,), steps=1, rounds=12)


class Drift:
    """256 points that drift for 50 steps, as a simulator in NumPy."""

    num_envs, metadata = COPIES, {"autoreset_mode": "SameStep"}
    single_observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    single_action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.t, self.places = 0, np.zeros((self.num_envs, 4), np.float32)
        return self.places, {}

    def step(self, actions):
        self.t += 1
        last = self.places = self.places + np.float32(0.01 * (actions - 1))[:, None]
        ends = np.full(self.num_envs, self.t == 50)
        infos = {"final_obs": last} if ends[0] else {}
        return self.reset()[0] if ends[0] else last, -abs(last[:, 0]), ends, ends & False, infos


class OneDrift(gym.Env):
    observation_space, action_space = Drift.single_observation_space, Drift.single_action_space

    def __init__(self, config=None):
        self.reset()

    def reset(self, *, seed=None, options=None):
        self.t, self.place = 0, np.zeros(4, np.float32)
        return (self.place, {}) if FIVE_VALUES else self.place

    def step(self, action):
        self.t += 1
        self.place = self.place + np.float32(0.01 * (action - 1))
        return self.place, -abs(float(self.place[0])), *[self.t == 50, False][: 1 + FIVE_VALUES], {}


def batched(stack):
    steps = 25 * COPIES
    configs = [shim_config(env, stack, steps) for env in (OneDrift, lambda config: Drift())]
    with contextlib.ExitStack() as built:
        plain = native.ppo(OneDrift, stack, multi=False, fragment=25, batch=steps, envs=COPIES)
        algos = [built.enter_context(plain)]
        for config in configs:
            config.env_runners(rollout_fragment_length=25, num_envs_per_env_runner=COPIES)
            algos.append(built.enter_context(native.stopping(config.build_algo())))
        seconds, singles, whole = compare(*(native.sampler(x).sample for x in algos), rounds=20)
    print(
        f"{COPIES} single envs: plain {seconds / steps * 1e6:.0f} us a step; rlshim's config "
        f"{singles:.2f}; as one simulator {whole:.1f}"
    )


def iteration(stack):
    """RLlib's own PPO is the yardstick, so that the ratios of two commits can be compared."""
    env, found = idle_env(rlshim.MultiAgentEnv, 8, (8,), keyed=False), []
    with native.ppo(env, stack, fragment=100, batch=100) as plain:
        for name in ("PPO", "DQN"):
            config = rlshim.AlgorithmConfig(name).environment(env).api_stack(stack)
            config.env_runners(num_env_runners=0).rl_module(model_config=native.SMALL)
            config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=100)
            if name == "PPO":
                config.training(train_batch_size=100, minibatch_size=100, num_epochs=2)
            else:
                config.training(
                    num_steps_sampled_before_learning_starts=8, rollout_fragment_length=4
                )
            with native.stopping(config.debugging(log_sys_usage=False).build_algo()) as algo:
                found.append(f"{name} {compare(plain.train, algo.train, rounds=10)[1]:.3f}")
    print(f"An iteration of 100 steps, over one of plain PPO: {', '.join(found)}")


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
    run_each(small, images, crowd, batched, iteration, acting)
    import_time()
