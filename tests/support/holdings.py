"""Everything that a learner and a runner hold, read apart from rlshim's own walk."""

import time
from numbers import Number

import numpy as np
import torch

from tests.support import native

# What a restore leaves out on purpose: batches and episodes under way, reports and timers, and
# the threads' plumbing. A config is the restoring side's own.
_NAMES = """config policy_config model_config catalog view_requirements tower_stats metrics
    _loaded_batches _dummy_batch _vtrace _divergences _learner_connector rlshim_first_numbers
    rlshim_updates rlshim_clock agent_connectors action_connectors _weights_seq_no _update_kwargs""".split()
_KINDS = (
    "Thread",
    "Queue",
    "Buffer",
    "Batch",
    "Lock",
    "Event",
    "Gauge",
    "Histogram",
    "Counter",
    "Method",
)
# A remote learner's class is made by ray.train.
_MODULES = ("ray.rllib", "ray.train", "rlshim", "torch.nn", "tests", "abc")


def flattened(value, path, into, seen):
    if isinstance(value, torch.Tensor):
        is_held = value.grad_fn is None and (value.numel() == 1 or not path[-1].startswith("_"))
        if is_held or isinstance(value, torch.nn.Parameter):
            into[path] = value.detach().numpy().copy()
    elif isinstance(value, (Number, np.ndarray)) and not isinstance(value, bool):  # no mode
        into[path] = np.array(value)
    elif isinstance(value, torch.optim.Optimizer):
        groups = [
            {**g, "params": [value.state.get(x) for x in g["params"]]} for g in value.param_groups
        ]
        flattened(groups, path, into, set())
    elif id(value) not in seen and not type(value).__name__.endswith(_KINDS):
        if isinstance(value, (list, tuple)):
            parts = enumerate(value)
        elif isinstance(value, dict):
            parts = [
                (k if isinstance(k, (str, int)) else i, x) for i, (k, x) in enumerate(value.items())
            ]
        elif type(value).__module__.startswith(_MODULES):
            parts = getattr(value, "__dict__", {}).items()
        else:
            return
        seen.update([] if isinstance(value, tuple) else [id(value)])
        for name, part in list(parts):
            if name not in _NAMES and "delta" not in str(name):  # what a filter has yet to send
                flattened(part, (*path, str(name)), into, seen)


def walked(value):
    found = {}
    flattened(value, (), found, set())
    return {"/".join(path): x for path, x in found.items()}


def on_learner(algo, stack, function):
    if stack == "old":
        policies = native.sampler(algo).policy_map
        return function({name: policies[name] for name in sorted(policies.keys())})
    group = algo.learner_group
    return (
        function(group._learner)
        if group.is_local
        else next(iter(group.foreach_learner(function))).get()
    )


def of_runner(runner):
    if hasattr(runner, "policy_map"):
        filters = {
            name: getattr(x, "running_stats", getattr(x, "rs", None))
            for name, x in runner.filters.items()
        }
        return walked(filters)
    (own,) = [x for x in runner._env_to_module.connectors if hasattr(x, "by_policy")]
    return walked({name: x[None].running_stats for name, x in own.by_policy.items()})


def last_target_update(learner):
    reads_it = hasattr(learner, "metrics") and not hasattr(learner, "last_update_ts_by_mid")
    return (
        learner.metrics.peek(("shared_policy", "last_target_update_ts"), default=0)
        if reads_it
        else 0
    )


def holdings(algo, stack):
    found = {f"learner/{k}": x for k, x in on_learner(algo, stack, walked).items()}
    if stack == "new":  # some releases keep this among their reports
        found["last target update"] = np.array(on_learner(algo, stack, last_target_update))
    found.update({f"filter/{k}": x for k, x in of_runner(native.sampler(algo)).items()})
    found.update({f"counter/{k}": np.array(x) for k, x in algo._counters.items() if x})
    return {**found, "iteration": np.array(algo.iteration)}


def settled_holdings(algo, stack):
    """Once the learner's thread has worked off its queue."""
    before = holdings(algo, stack)
    while True:
        time.sleep(0.3)
        before, earlier = holdings(algo, stack), before
        if not differences(earlier, before):
            return before


def differences(saved, restored):
    def differs(name):
        if name not in restored:
            return (
                not name.endswith("_curr_value") and "schedulers" not in name
            )  # made on first use
        mine, theirs = saved[name], restored[name]
        return mine.shape != theirs.shape or not np.allclose(mine, theirs, 1e-6, 0, equal_nan=True)

    return {
        name: (saved[name].ravel()[:2], restored.get(name, np.array([])).ravel()[:2])
        for name in saved
        if differs(name)
    }


def assert_same(saved, restored):
    lines = [f"{name}: {values}" for name, values in differences(saved, restored).items()]
    assert not lines, "\n".join(lines)
