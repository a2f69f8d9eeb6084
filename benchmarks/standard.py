"""Trains plain RLlib and rlshim on standard tasks: `python benchmarks/standard.py [TASK ...]`.

Each run is stored in results/standard/ as it ends, so the command can be stopped and started again.
`standard_report.py` makes the table and the picture.
"""

import argparse
import importlib
import json
import logging
import statistics
import warnings
from pathlib import Path

import ray
from side_by_side import native, use_one_thread
from tasks import CONTENDERS, OTHER_TASKS, PLAYED, TASKS

from rlshim._check.training import local_cluster

psutil = importlib.import_module("psutil")  # Ray brings its own, once it is imported
RESULTS = Path(__file__).parents[1] / "results" / "standard"
SHORT_FORM = ("ppo-cartpole", "ppo-pendulum", "ppo-lstm", "appo-cartpole", "sac-pendulum")
POINTS = 40  # of a curve


def cpu_seconds():
    """Return those of this process and of all that Ray has started, by process id."""
    seconds = {}
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        try:
            seconds[process.pid] = sum(process.cpu_times()[:2])
        except psutil.NoSuchProcess:
            continue
    return seconds


def running_means(window):
    """Return the step count and the mean return at the end of each episode, once there are enough."""
    steps, returns = zip(*PLAYED["episodes"]) if PLAYED["episodes"] else ((), ())
    ends = range(window, len(returns) + 1)
    return [(steps[end - 1], statistics.fmean(returns[end - window : end])) for end in ends]


def run(task, build, seed, stack):
    """The clock starts after the build, and stops after the iteration that reaches the target."""
    with native.stopping(build(task, seed, stack)) as algo:
        PLAYED.update(steps=0, episodes=[])
        before, reached = cpu_seconds(), None
        while reached is None and PLAYED["steps"] < task.most_steps:
            algo.train()
            curve = running_means(task.window)
            reached = next((steps for steps, mean in curve if mean >= task.target), None)
        seconds = sum(now - before.get(pid, 0) for pid, now in cpu_seconds().items())
    curve = [point for point in curve if point[0] <= (reached or PLAYED["steps"])]
    marks = {steps * POINTS // curve[-1][0]: (steps, round(mean)) for steps, mean in curve}
    return {
        "steps": reached or PLAYED["steps"],
        "reached": reached is not None,
        "cpu_s": round(seconds, 1),
        "curve": list(marks.values()),
    }


def main():
    known = {**TASKS, **OTHER_TASKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"of {', '.join(known)}")
    parser.add_argument("--short", action="store_true", help="five tasks, with one seed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--only", choices=CONTENDERS)
    parser.add_argument("--framework", choices=("torch", "tf"), default="torch")
    parser.add_argument("--output", type=Path, default=RESULTS)
    options = parser.parse_args()
    names = options.tasks or (SHORT_FORM if options.short else known)
    if set(names) - set(known):
        parser.error(f"There is no task {min(set(names) - set(known))!r}.")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if options.framework == "torch":
        use_one_thread()
    else:
        known = {name: task._replace(framework=options.framework) for name, task in known.items()}
    stack = native.STACKS[-1]
    suffix = "" if options.framework == "torch" else f"-{options.framework}"
    folder = options.output / ("ray{}.{}".format(*native.RAY) + suffix)
    folder.mkdir(parents=True, exist_ok=True)
    runs = [
        (name, contender, seed)
        for seed in options.seeds[: 1 if options.short else None]
        for name in names
        for contender in CONTENDERS
        if options.only in (None, contender)
    ]
    with local_cluster():
        for name, contender, seed in runs:
            file = folder / f"{name}-{contender}-{seed}.json"
            if not file.exists():
                about = {"task": name, "contender": contender, "seed": seed, "ray": ray.__version__}
                found = run(known[name], CONTENDERS[contender], seed, stack)
                file.write_text(json.dumps({**about, "target": known[name].target, **found}) + "\n")
            found = json.loads(file.read_bytes())
            outcome = "reached" if found["reached"] else f"still at {found['curve'][-1][1]} after"
            print(f"{file.stem}: {outcome} {found['steps']} steps, {found['cpu_s']} s", flush=True)


if __name__ == "__main__":
    main()
