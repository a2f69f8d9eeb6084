"""What some releases need in order to read their own checkpoints."""

from __future__ import annotations

import contextlib
import pickle
import shutil
import tempfile
from pathlib import Path
from typing import Any, Iterator

from ray import cloudpickle
from ray.rllib.utils.spaces.simplex import Simplex

from rlshim.releases.installed import installed_profile
from rlshim.stacks import Algorithm, stack_of
from rlshim.weights.files import single_file

PROFILE = installed_profile()
_originals: list[Any] = []


def _relax_simplex(sampler: Any = None) -> None:
    original = Simplex.__init__
    _originals.append(original)

    def construct(self: Any, shape: Any, concentration: Any = None, *args: Any, **kw: Any) -> None:
        original(self, shape, None, *args, **kw)
        if concentration is not None:
            self.concentration = concentration

    Simplex.__init__ = construct


def _reinstate_simplex(sampler: Any = None) -> None:
    Simplex.__init__ = _originals.pop()


@contextlib.contextmanager
def readable_simplex(algo: Algorithm = None) -> Iterator[None]:
    """The one patch in rlshim. It lasts for this block, here and in the algorithm's samplers.

    Each sampler rebuilds its spaces from the checkpoint by this constructor, and nothing else in
    the checkpoint could carry the concentration past its faulty check.
    """
    with contextlib.ExitStack() as undo:
        if PROFILE.simplex_refuses_concentration:
            _relax_simplex()
            undo.callback(_reinstate_simplex)
            for evaluation in (False, True) if algo is not None else ():
                each = stack_of(algo).on_samplers
                each(algo, _relax_simplex, evaluation=evaluation)
                undo.callback(each, algo, _reinstate_simplex, evaluation=evaluation)
        yield


@contextlib.contextmanager
def restorable_path(folder: Path) -> Iterator[str]:
    """The path to give RLlib's `restore`: of a repaired copy, if the release needs one."""
    file = single_file(folder)
    if file is None or not PROFILE.restores_from_file:
        yield str(folder)
    else:
        state = pickle.loads(file.read_bytes())
        worker = pickle.loads(state["worker"])
        for policy in worker["state"].values():
            for optimizer in policy.get("_optimizer_variables", ()):
                for group in optimizer.get("param_groups", ()):
                    for key in [key for key, value in group.items() if value is None]:
                        del group[key]  # torch puts the None back
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(shutil.copytree(folder, Path(scratch, folder.name))) / file.name
            copy.write_bytes(cloudpickle.dumps({**state, "worker": cloudpickle.dumps(worker)}))
            yield str(copy)
