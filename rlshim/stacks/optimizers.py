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
