"""At run time these are gym's up to Ray 2.2, and take the same arguments there."""

from gymnasium.spaces import Box as Box
from gymnasium.spaces import Dict as Dict
from gymnasium.spaces import Discrete as Discrete
from gymnasium.spaces import Graph as Graph
from gymnasium.spaces import GraphInstance as GraphInstance
from gymnasium.spaces import MultiBinary as MultiBinary
from gymnasium.spaces import MultiDiscrete as MultiDiscrete
from gymnasium.spaces import OneOf as OneOf
from gymnasium.spaces import Sequence as Sequence
from gymnasium.spaces import Space as Space
from gymnasium.spaces import Text as Text
from gymnasium.spaces import Tuple as Tuple
from gymnasium.spaces import flatdim as flatdim
from gymnasium.spaces import flatten as flatten
from gymnasium.spaces import flatten_space as flatten_space
from gymnasium.spaces import unflatten as unflatten

__all__: list[str]
