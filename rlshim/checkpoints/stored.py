"""What a checkpoint of any release holds, read without running anything in it."""

from __future__ import annotations

from rlshim.checkpoints import manifest
from rlshim.checkpoints.location import locate
from rlshim.releases import checkpoints as layout
from rlshim.stacks import stack_of_checkpoint
from rlshim.weights.contents import Contents
from rlshim.weights.files import read_inert, read_json, reading
from rlshim.weights.inert import fields


class Stored(Contents):
    """RLlib's own files, completed by those that rlshim put beside them."""

    def __init__(self, given: object) -> None:
        super().__init__(locate(given))
        self.manifest = manifest.read(self.folder)
        self.ray: str | None = None
        with reading(self.folder):
            self._read_metadata()
            self.stack = stack_of_checkpoint(self.folder)
            self.stack.read_checkpoint(self)
            if not self.snapshots:
                raise ValueError("it holds no policy")
            if self.has(manifest.TRIAL_COUNTS):
                counts = read_json(self.folder / manifest.TRIAL_COUNTS)
                self.iteration, self.steps = counts["iteration"], counts["env_steps"]
            if self.manifest:
                self.iteration, self.steps = self.manifest["iteration"], self.manifest["env_steps"]
                self.ray = self.manifest["ray"]
                for policy_id, description in self.manifest["policies"].items():
                    if policy_id in self.snapshots:
                        vars(self.snapshots[policy_id]).update(description)

    def _read_metadata(self) -> None:
        for name in filter(self.has, layout.METADATA_FILES):
            self.ray = read_json(self.folder / name).get("ray_version")
        for file in self.folder.glob(layout.TUNE_METADATA):
            metadata = fields(read_inert(file))
            self.ray = metadata.get("ray_version", self.ray)
            self.iteration = metadata.get("iteration")
            self.count_steps(metadata.get("last_result"))
            self.count_steps({"num_steps_sampled": metadata.get("timesteps_total")})
