"""`add_policy` and `remove_policy` of an old algorithm, on a stack that has no Policy."""

from __future__ import annotations

from typing import Any, Callable

from rlshim._algorithm.spec import adapter_config_of
from rlshim._codecs.gym_spaces import convert
from rlshim._codecs.specs import ROLES
from rlshim._files.modules import as_arrays, copied_module
from rlshim._league import self_play
from rlshim._league.league import apply_league, league_of
from rlshim._old_api.policy import ModulePolicy
from rlshim._releases.old_members import OLD_STACK
from rlshim._stacks.choice import stack_of
from rlshim._stacks.mixing import algorithm_of
from rlshim._types import Algorithm, Array, Json, Module, Space
from rlshim.errors import UnsupportedError


def add_old_policy(
    algo: Algorithm,
    policy_id: str,
    policy_cls: Any = None,
    policy: Any = None,
    *,
    observation_space: Space = None,
    action_space: Space = None,
    config: Any = None,
    policy_state: Json | None = None,
    policy_mapping_fn: Callable[..., str] | None = None,
    policies_to_train: Any = None,
    **_: object,
) -> Any:
    """It has the network of a policy with its spaces, and fresh weights unless some are given."""
    is_stock = policy_cls is None or issubclass(policy_cls, ModulePolicy)
    if not (is_stock or (algorithm_of(policy_cls) and policy_cls.__module__.startswith("ray."))):
        raise UnsupportedError(f"This API stack cannot add a {policy_cls.__name__}. {OLD_STACK}.")
    if isinstance(config, dict) and any(x != algo.config.get(name) for name, x in config.items()):
        raise UnsupportedError(
            f"On this API stack an added policy has the settings of one that exists. Drop `config`, "
            f"or: {OLD_STACK}."
        )
    template, league = _template(algo, observation_space, action_space), league_of(algo)
    trained = policies_to_train or algo.config.policies_to_train
    learns = not trained or policy_id in _chosen(trained, [policy_id])
    self_play.add_policy(algo, policy_id, copy_of=template, trainable=learns)
    try:
        state = policy_state or (policy and policy.get_state())
        fresh = state or {"weights": stack_of(algo).learner.on_learners(algo, policy_id, _fresh)[0]}
        algo.get_policy(policy_id).set_state(fresh)
        _follow(algo, policy_mapping_fn, policies_to_train)
    except Exception:
        apply_league(algo, league.changed())
        raise
    return algo.get_policy(policy_id)


def remove_old_policy(
    algo: Algorithm,
    policy_id: str,
    *,
    policy_mapping_fn: Callable[..., str] | None = None,
    policies_to_train: Any = None,
    **_: object,
) -> None:
    _follow(algo, policy_mapping_fn, policies_to_train)
    self_play.remove_policy(algo, policy_id)


def _follow(algo: Algorithm, mapping: Callable[..., str] | None, trained: Any) -> None:
    if mapping is not None:
        self_play.set_mapping(algo, mapping)
    if trained is not None:
        league = league_of(algo)
        chosen = _chosen(trained, league.policies)
        frozen = [name for name in league.frozen if name not in chosen]
        apply_league(algo, league.changed(trained=chosen, frozen=frozen))


def _chosen(trained: Any, policies: list[str]) -> list[str]:
    return [
        name for name in policies if (trained(name, None) if callable(trained) else name in trained)
    ]


def _template(algo: Algorithm, *spaces: Space) -> str:
    config, league = adapter_config_of(algo), league_of(algo)
    assert config is not None
    for name in (*league.trained, *league.policies):
        kind = league.templates.get(name, name)
        known = zip((config.own_spaces[kind][role] for role in ROLES), config.codecs_of(kind))
        if all(
            x is None or convert(x) in (own, codec.space) for x, (own, codec) in zip(spaces, known)
        ):
            return name
    raise UnsupportedError(
        f"No policy has the spaces {spaces!r:.200}. Put one into the config, or: {OLD_STACK}."
    )


def _fresh(module: Module) -> dict[str, Array]:
    """Each layer is drawn anew, in torch's own way."""
    twin = copied_module(module)
    for layer in twin.modules():
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
    return as_arrays(twin.state_dict())
