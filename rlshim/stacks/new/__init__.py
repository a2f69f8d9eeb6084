"""The new API stack: RLModule, Learner and EnvRunner."""

from rlshim.stacks.new.algorithm import NewAlgorithm
from rlshim.stacks.new.checkpoint import NewCheckpoint
from rlshim.stacks.new.league import NewLeague
from rlshim.stacks.new.model import NewModel
from rlshim.stacks.new.off_policy import NewOffPolicy
from rlshim.stacks.new.sampler import NewSampler
from rlshim.stacks.new.settings import NewSettings


class NewStack(
    NewSettings, NewOffPolicy, NewModel, NewSampler, NewAlgorithm, NewLeague, NewCheckpoint
):
    name = "new"
