"""Plays an exported file with onnxruntime, as a program without rlshim would."""

import numpy as np
import onnxruntime


def by_name(name, value):
    parts = (
        value
        if isinstance(value, dict)
        else dict(enumerate(value))
        if type(value) is tuple
        else None
    )
    if parts is None:
        return {name: value}
    return {k: x for key, part in parts.items() for k, x in by_name(f"{name}.{key}", part).items()}


def part_named(name, value):
    for key in name.split("."):
        value = value[key if isinstance(value, dict) else int(key)]
    return value


def run_episode(file, rows, copies=3, **more):
    """For each step, the outputs by name. Step `t` has the previous reward `t / 4`."""
    session = onnxruntime.InferenceSession(str(file))
    wanted, names = (
        {x.name: x for x in session.get_inputs()},
        [x.name for x in session.get_outputs()],
    )
    state, steps = (
        {x: np.zeros(wanted[x].shape[1:]) for x in wanted if x.startswith("state_in")},
        [],
    )
    for t, row in enumerate(rows):
        given = {"obs": row, **state, **more, "previous_reward": t / 4}
        inputs = {
            name: np.array(
                [part_named(name, given)] * copies, np.int64 if "int" in each.type else np.float32
            )
            for name, each in wanted.items()
        }
        steps.append({name: x[-1] for name, x in zip(names, session.run(None, inputs))})
        state = {name: steps[-1][name.replace("_in", "_out")] for name in state}
    return steps


def assert_plays_like(steps, actions, thoughts):
    for step, action, thought in zip(steps, actions, thoughts):
        for name, expected in by_name("action", action).items():
            assert step[name].shape == np.shape(expected)
            np.testing.assert_allclose(step[name], expected, rtol=1e-5, atol=1e-5)
        found = np.append(step.get("outputs", step.get("q_values")), step.get("value", 0))
        np.testing.assert_allclose(found.clip(-1e9), np.clip(thought, -1e9, None), atol=1e-5)
