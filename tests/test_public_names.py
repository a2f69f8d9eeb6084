"""Every call that a released version took is still taken.

`fixtures/released_api.json` only grows. `python -m tests.test_public_names` adds what is new.
"""

import dataclasses
import inspect
import json

import pytest

import rlshim
from tests.support.origins import FIXTURES

RECORD = FIXTURES / "released_api.json"
RETURNED = ("Episode", "Metrics", "Report", "Support")  # users make none of these


def parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def is_ours(value):
    return getattr(value, "__module__", "").startswith("rlshim")


def public_names():
    """Each name, with its parameters if it is a function of ours."""
    tops = {name: getattr(rlshim, name) for name in rlshim.__all__}
    tops["Support"] = type(rlshim.supports("PPO"))
    tops.update({f"errors.{n}": v for n, v in vars(rlshim.errors).items() if is_ours(v)})
    found = {f"spaces.{name}": None for name in rlshim.spaces.__all__}
    for name, value in tops.items():
        found[name] = parameters(value) if inspect.isfunction(value) else None
        if dataclasses.is_dataclass(value):
            found.update({f"{name}.{field.name}": None for field in dataclasses.fields(value)})
        for base in reversed(getattr(value, "__mro__", ())):
            for member, body in vars(base).items() if is_ours(base) else ():
                is_made_by_users = member == "__init__" and name not in RETURNED
                if is_made_by_users or not member.startswith("_"):
                    body = getattr(body, "__func__", body)
                    is_function = inspect.isfunction(body)
                    found[f"{name}.{member}"] = parameters(body) if is_function else None
    return found


RELEASED = json.loads(RECORD.read_text())


def test_no_released_name_is_gone():
    assert set(RELEASED) - set(public_names()) == set()


def test_each_public_name_is_on_record():
    assert set(public_names()) - set(RELEASED) == set(), "run: python -m tests.test_public_names"


def test_released_signatures_take_the_same_calls():
    today = public_names()
    for name, released in RELEASED.items():
        if released is not None:
            assert_takes_the_same_calls(name, released, today[name])


def assert_takes_the_same_calls(name, released, today):
    by_position = [p for p in released if p[1] == "POSITIONAL_OR_KEYWORD"]
    for before, now in zip(by_position, today):
        assert before[:2] == now[:2], name
    by_name = {p[0]: p for p in today}
    for parameter, kind, default in released:
        if kind == "VAR_KEYWORD":
            assert any(p[1] == kind for p in today), name
        elif kind != "VAR_POSITIONAL":  # what fluent methods take by position is tested below
            assert default in (None, by_name[parameter][2]), name
    required = {p[0] for p in today if p[2] is None and not p[1].startswith("VAR")}
    assert required <= {p[0] for p in released if p[2] is None}, name


@pytest.mark.parametrize(
    ("method", "values", "settings"),
    [
        ("environment", ["CartPole-v1"], ["env"]),
        ("framework", ["torch"], ["framework"]),
        ("callbacks", [rlshim.Callbacks], ["callbacks_class"]),
        (
            "api_stack",
            [False, False],
            ["enable_rl_module_and_learner", "enable_env_runner_and_connector_v2"],
        ),
    ],
)
def test_fluent_methods_take_values_by_position(method, values, settings):
    config = getattr(rlshim.PPOConfig(), method)(*values, gamma=0.5)
    assert config.to_dict() == {**dict(zip(settings, values)), "gamma": 0.5}


if __name__ == "__main__":
    entries = sorted({**public_names(), **RELEASED}.items())
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in entries)
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
