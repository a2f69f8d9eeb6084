"""What a view does beyond the import alone. rlshim's configs and `adapt` fill it in."""

from __future__ import annotations

from typing import Any, Callable

from rlshim.envs.source.declarations import AgentID
from rlshim.networks.layout import Layout
from rlshim.spaces.codecs import Codec, plain_codec
from rlshim.spaces.flat_actions import Head, action_codec
from rlshim.spaces.flat_observations import FlatCodec
from rlshim.spaces.roles import ROLES
from rlshim.stacks.sampler_handle import SamplerHandle


class Cast:
    """Who plays whom in one episode. In this one, RLlib alone decides."""

    def script_for(self, agent: AgentID) -> Callable[[Any], Any] | None:
        """The function that plays this agent inside the view, if RLlib is not to."""
        return None

    def model_of(self, agent: AgentID) -> Any:
        """The group whose codecs the agent needs in this episode."""
        return None


class ViewConfig:
    """This one changes no structure, unless it is asked to flatten."""

    max_steps: int | None = None  # truncate episodes here
    clip_rewards: float = False  # True gives their signs
    render_env = False
    layouts: dict[str, Layout] = {}  # of the policies with a mask, a central critic or a Network
    is_filtered = False
    unexpected_mask_key: str | None = None  # a mask under it would not be obeyed
    has_scripts = False
    has_groups = False  # whose codecs differ
    keeps_totals = False  # for callbacks and `metrics`

    def __init__(self, flattens: dict[str, bool] | None = None) -> None:
        self.flattens = flattens or dict.fromkeys(ROLES, False)

    def codec(self, role: str, space: Any, group: Any) -> Codec:
        if not self.flattens[role]:
            return plain_codec(space, action=role == "action")
        if role == "observation":
            return FlatCodec(space)
        return action_codec(space, Head("one flat action space", nested=False))

    def group_of(self, agent: AgentID) -> Any:
        """Agents of one group that share a space also share its codec."""
        return None

    def may_learn(self, agent: AgentID, spaces: Callable[[str], Any]) -> bool:
        """Not if only a script can play it. `spaces` gives the agent's own by role."""
        return True

    def new_cast(self, handle: SamplerHandle | None) -> Cast:
        return Cast()
