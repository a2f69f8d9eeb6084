"""The old API stack: Policy and RolloutWorker."""

from rlshim.stacks.old.algorithm import OldAlgorithm
from rlshim.stacks.old.checkpoint import OldCheckpoint
from rlshim.stacks.old.league import OldLeague
from rlshim.stacks.old.model import OldModel
from rlshim.stacks.old.off_policy import OldOffPolicy
from rlshim.stacks.old.sampler import OldSampler
from rlshim.stacks.old.settings import OldSettings


class OldStack(
    OldSettings, OldOffPolicy, OldModel, OldSampler, OldAlgorithm, OldLeague, OldCheckpoint
):
    name = "old"
