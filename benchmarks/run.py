"""Sampling and acting, beside plain RLlib: `python benchmarks/run.py`.

A ratio is rlshim's speed over plain RLlib's, as the median over rounds in which each samples
once. A second plain RLlib takes part too, and its distance from 1 shows the noise.
"""

import contextlib
import gc
import statistics
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import torch
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv
from side_by_side import compare, idle_env, native, run_each, shim_config

import rlshim


def peak_memory(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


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
        plain_bytes, shim_bytes = peak_memory(samples[0]), peak_memory(samples[3])
        plain_gc, shim_gc = collections(samples[0]), collections(samples[3])
    print(
        f"{title}: plain {seconds / steps * 1e3:.2f} ms a step; a second plain {control:.3f}, "
        f"import alone {by_import:.3f}, rlshim's config {by_config:.3f}; "
        f"peak memory {plain_bytes / 2**20:.2f} MiB plain, {shim_bytes / 2**20:.2f} MiB rlshim; "
        f"collections {plain_gc} plain, {shim_gc} rlshim"
    )


def small(stack):
    sampling("8 agents", stack, 8, (8,), steps=10, rounds=200)


def images(stack):
    sampling("8 agents, 42x42x3 images", stack, 8, (42, 42, 3), steps=4, rounds=20)


def crowd(stack):
    sampling("1,000 agents", stack, 1000, (8,), steps=1, rounds=12)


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
    run_each(small, images, crowd, iteration, acting)
    import_time()
