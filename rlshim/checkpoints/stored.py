"""What a checkpoint of any release holds, read without running anything in it."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from rlshim.checkpoints import manifest
from rlshim.checkpoints.location import locate
from rlshim.checkpoints.transfer import download
from rlshim.releases import checkpoints as layout
from rlshim.stacks import stack_of_checkpoint
from rlshim.weights.contents import Contents
from rlshim.weights.files import read_inert, read_json, reading
from rlshim.weights.inert import fields
from rlshim.weights.places import Remote, place_of


class Stored(Contents):
    """RLlib's own files, completed by those that rlshim put beside them."""

    def __init__(self, given: object) -> None:
        place = place_of(given)
        if isinstance(place, Remote):
            self._copy = tempfile.TemporaryDirectory(prefix="rlshim-")  # it lasts as long as this
            download(place, Path(self._copy.name))
            place = Path(self._copy.name)
        super().__init__(locate(place))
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
                self._describe(counts.get("policies", {}))
            if self.manifest:
                self.iteration, self.steps = self.manifest["iteration"], self.manifest["env_steps"]
                self.ray = self.manifest["ray"]
                self._describe(self.manifest["policies"])

    def _describe(self, policies: dict[str, Any]) -> None:
        for policy_id in policies.keys() & self.snapshots.keys():
            vars(self.snapshots[policy_id]).update(policies[policy_id])

    def _read_metadata(self) -> None:
        for name in filter(self.has, layout.METADATA_FILES):
            self.ray = read_json(self.folder / name).get("ray_version")
        for file in self.folder.glob(layout.TUNE_METADATA):
            metadata = fields(read_inert(file))
            self.ray = metadata.get("ray_version", self.ray)
            self.iteration = metadata.get("iteration")
            self.count_steps(metadata.get("last_result"))
            self.count_steps({"num_steps_sampled": metadata.get("timesteps_total")})
