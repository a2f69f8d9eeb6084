"""True targets for a Policy whose loss rlshim does not know: A2C's, TD3's, TensorFlow's or the user's."""

from __future__ import annotations

from typing import Any, Callable

from rlshim._hooks import Order, hook
from rlshim._learning import targets
from rlshim._stacks.corrections import Correction, note_run
from rlshim._stacks.old.rewards import rewriter_in
from rlshim._stacks.old.time_limits import TERMINATEDS, unflag_time_limit
from rlshim._types import Batch, EnvRunner
from rlshim.errors import UnsupportedError


def correct_postprocessing(policy: Any) -> None:
    hook(policy, "postprocess_trajectory", _postprocess, Order.CORRECTION)


def _postprocess(
    policy: Any, own: Callable[..., Batch], /, sample_batch: Batch, *args: Any, **kwargs: Any
) -> Batch:
    note_run(policy, Correction.TARGETS)
    flags = unflag_time_limit(sample_batch)
    batch = own(sample_batch, *args, **kwargs)
    if "value_targets" in batch:  # or else its loss reads the flags
        batch[TERMINATEDS] = flags
    elif _sums_steps(policy) and _is_ddpgs(policy):
        n_step, gamma = policy.config["n_step"], policy.config["gamma"]
        batch[TERMINATEDS] = targets.flags_for_n_step(batch[TERMINATEDS], n_step, gamma)
    return batch


def _sums_steps(policy: Any) -> bool:
    return (policy.config.get("n_step") or 1) > 1


def _is_ddpgs(policy: Any) -> bool:
    return any(base.__name__ == "DDPGTorchPolicy" for base in type(policy).__mro__)


def refuse_wrong_targets(policy_id: str, policy: Any) -> None:
    """These two corrections must know the loss. A policy with no optimizer learns nothing."""
    if not getattr(policy, "_optimizers", None):
        return
    if policy.config.get("vtrace"):
        fault, remedy = "V-trace would run on into other episodes", "use PPO"
    elif _sums_steps(policy) and not _is_ddpgs(policy):
        fault, remedy = "sums that are cut short would be discounted as whole ones", "set n_step=1"
    else:
        return
    raise UnsupportedError(
        f"Policy {policy_id!r} has the class {type(policy).__name__}, whose loss rlshim does not "
        f"know, so {fault}. Derive it from the algorithm's own torch Policy class, or {remedy}."
    )


def refuse_rewriting(policy_id: str, policy: Any, worker: EnvRunner) -> None:
    if getattr(policy, "_optimizers", None) and rewriter_in(worker):
        raise UnsupportedError(
            f"Policy {policy_id!r} has the class {type(policy).__name__}, for which on_trajectory "
            "would not be called. Derive it from the algorithm's own torch Policy class."
        )
