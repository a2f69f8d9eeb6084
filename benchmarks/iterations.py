"""The speed of a whole `train()` at equal updates: `python benchmarks/iterations.py [ALGORITHM ...]`.

If Stable-Baselines3 is installed, its time for the same work is shown as the limit.
"""

import gc
import importlib.util
import logging
import statistics
import sys
import time
import warnings

import torch
from side_by_side import Ratio, native
from tasks import CONTENDERS, PLAYED, Task

from rlshim._check.training import local_cluster

ROUNDS = {"PPO": 21, "APPO": 41, "IMPALA": 41, "DQN": 21, "SAC": 21}  # more of the quick ones
_REPLAY = {
    **{"rollout_fragment_length": 1, "num_steps_sampled_before_learning_starts": 50},
    "min_sample_timesteps_per_iteration": 60,
}
# Both learn in this process, once from each batch.
_VTRACE = {"min_sample_timesteps_per_iteration": 2000}
if "new" in native.STACKS:
    _VTRACE["num_learners"] = 0
_APPO = {"circular_buffer_iterations_per_batch": 1} if "new" in native.STACKS else {}
# Their defaults differ on Ray 1.13.
_TANH = {"fcnet_activation": "tanh"}
_SAC = (
    {}
    if "new" in native.STACKS
    else {"prioritized_replay": False, "Q_model": _TANH, "policy_model": _TANH}
)
TASKS = {
    "PPO": Task("PPO", "CartPole-v1", 0, 0, {"train_batch_size": 2000, "num_epochs": 10}, {}),
    "APPO": Task("APPO", "CartPole-v1", 0, 0, {**_VTRACE, **_APPO}, {"vf_share_layers": False}),
    "IMPALA": Task("IMPALA", "CartPole-v1", 0, 0, _VTRACE, {"vf_share_layers": True}),
    "DQN": Task("DQN", "CartPole-v1", 0, 0, _REPLAY, {}, envs=1),
    "SAC": Task("SAC", "Pendulum-v1", 0, 0, {**_REPLAY, **_SAC}, {}, envs=1),
}


def milliseconds_a_step(train):
    """It is the CPU time of all threads of this process."""
    gc.collect()
    steps, start = PLAYED["steps"], time.process_time()
    train()
    return 1000 * (time.process_time() - start) / (PLAYED["steps"] - steps)


def one_round(task, build, stack):
    """Each is built anew, or the idle learner thread of one would spin while the other is timed."""
    with native.stopping(build(task, 1, stack)) as algo:
        algo.train()
        return milliseconds_a_step(algo.train)


def baselines3(task):
    import stable_baselines3
    from tasks import Counted

    layers = {"net_arch": [256, 256]}
    replay = {"train_freq": 1, "learning_starts": 50}
    options = {
        "PPO": {"n_steps": 2000, "batch_size": 128, "n_epochs": 10},
        "DQN": {**replay, "batch_size": 32},
        "SAC": {**replay, "batch_size": 256},
    }[task.algorithm]
    kind = getattr(stable_baselines3, task.algorithm)
    model = kind("MlpPolicy", Counted(task.env, 1), policy_kwargs=layers, device="cpu", **options)
    model.learn(100)
    return milliseconds_a_step(lambda: model.learn(100, reset_num_timesteps=False))


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    stack, has_limit = native.STACKS[-1], importlib.util.find_spec("stable_baselines3")
    with local_cluster():
        gc.freeze()
        for name in [name for name in TASKS if name in sys.argv] or TASKS:
            times = {contender: [] for contender in CONTENDERS}
            for number in range(ROUNDS[name]):
                for contender in sorted(CONTENDERS, reverse=bool(number % 2)):
                    times[contender].append(one_round(TASKS[name], CONTENDERS[contender], stack))
            plain, ours = map(statistics.median, times.values())
            speed = Ratio([a / b for a, b in zip(*times.values())])
            line = f"{name}: plain {plain:.3g} ms a step, rlshim {ours:.3g}, speed {speed:.2f}"
            if has_limit and name in ("PPO", "DQN", "SAC"):
                limit = statistics.median(baselines3(TASKS[name]) for _ in range(3))
                line += f", Stable-Baselines3 {limit:.3g}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
