"""What both stacks do to torch's optimizers."""

from __future__ import annotations

from typing import Any


def unwrap_scalars(optimizer: object) -> None:
    """A restore turns an optimizer's options into tensors, on which torch's Adam can fail."""

    def plain(value: Any) -> Any:
        if isinstance(value, (tuple, list)):
            return type(value)(map(plain, value))
        return value.item() if getattr(value, "shape", None) == () else value

    for group in getattr(optimizer, "param_groups", ()):
        group.update({name: plain(value) for name, value in group.items() if name != "params"})


def set_options(
    options_by_policy: dict[str, dict[str, Any]], policy_id: str, optimizer: Any
) -> None:
    options = options_by_policy.get(policy_id, {})
    for group in optimizer.param_groups:
        group.update(options)
    for state in optimizer.state.values() if options.get("amsgrad") else ():
        state.setdefault("max_exp_avg_sq", state["exp_avg_sq"].clone())
