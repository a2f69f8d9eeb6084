"""A user's Catalog behind a replay buffer that stores vectors. Its encoder gets the structure back."""

from __future__ import annotations

import copy
import functools
from typing import Any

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


def with_structure(catalog: type, space: Any) -> type:
    return type(catalog.__name__, (StructuredCatalog, catalog), {"structured_space": space})
