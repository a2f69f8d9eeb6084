"""A user's Catalog or module, where RLlib can only carry vectors. It gets the structure back."""

from __future__ import annotations

import copy
import functools
from typing import Any

from rlshim.settings.context import PROFILE
from rlshim.spaces.flat_observations import FlatCodec


class StructuredCatalog:
    """The first base of a subclass of the user's Catalog."""

    structured_space: Any
    _model_config_dict: dict[str, Any]

    def __init__(self, observation_space: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(self.structured_space, *args, **kwargs)  # type: ignore[call-arg]

    def build_encoder(self, framework: str) -> Any:
        encoder = super().build_encoder(framework)  # type: ignore[misc]
        restructure = functools.partial(_restructure, FlatCodec(self.structured_space))
        encoder.register_forward_pre_hook(restructure, prepend=True)
        return encoder

    def build_qf_encoder(self, framework: str) -> Any:
        from ray.rllib.core.models.catalog import Catalog

        flat: Any = copy.copy(self)  # SAC's own critic reads the vector, beside the action
        flat.observation_space = FlatCodec(self.structured_space).space
        flat._encoder_config = Catalog._get_encoder_config(
            observation_space=flat.observation_space, model_config_dict=self._model_config_dict
        )
        return super(StructuredCatalog, flat).build_qf_encoder(framework)  # type: ignore[misc]


def _restructure(codec: FlatCodec, encoder: object, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    import torch

    batch, *rest = arguments
    return ({**batch, "obs": codec.restructure(batch["obs"], torch.stack)}, *rest)


class StructuredModule:
    """The first base of a subclass of the user's recurrent RLModule."""

    structured_space: Any

    def setup(self) -> None:
        holder = self if PROFILE.default_model_config else self.config  # type: ignore[attr-defined]
        vars(holder)["observation_space"] = self.structured_space
        self._flat = FlatCodec(self.structured_space)
        super().setup()  # type: ignore[misc]

    def _on_structure(self, method: str, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if hasattr(batch["obs"], "shape"):
            (batch,) = _restructure(self._flat, None, (batch,))
        return getattr(super(), method)(batch, *args, **kwargs)

    forward_inference = functools.partialmethod(_on_structure, "forward_inference")
    forward_exploration = functools.partialmethod(_on_structure, "forward_exploration")
    forward_train = functools.partialmethod(_on_structure, "forward_train")
    # A MultiRLModule of some releases calls these directly.
    _forward_inference = functools.partialmethod(_on_structure, "_forward_inference")
    _forward_exploration = functools.partialmethod(_on_structure, "_forward_exploration")
    _forward_train = functools.partialmethod(_on_structure, "_forward_train")
    compute_values = functools.partialmethod(_on_structure, "compute_values")


def with_structure(cls: type, mixin: type, space: Any) -> type:
    return type(cls.__name__, (mixin, cls), {"structured_space": space})
