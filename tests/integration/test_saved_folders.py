"""Each way to restore reads the folder of each way to save, and finds what was saved last."""

import itertools

import pytest

import rlshim
from rlshim import Actor
from tests.support import native
from tests.support.configs import built, tiny
from tests.support.envs import Walk, point

pytestmark = pytest.mark.usefixtures("local_ray")
SAVES = {
    "rlshim.save": rlshim.save,
    "algo.save": lambda algo, folder: algo.save(folder),
    "save_to_path": lambda algo, folder: algo.save_to_path(folder),
}
RESTORES = {
    "rlshim.restore": rlshim.restore,
    "algo.restore": lambda algo, path: algo.restore(path),
    "restore_from_path": lambda algo, path: algo.restore_from_path(path),
}


def offered(ways, stack):
    has_paths = stack == "new" and native.RAY >= (2, 35)
    return {name: way for name, way in ways.items() if has_paths or not name.endswith("_path")}


def state_of(algo):
    return algo.iteration, Actor(algo).predict(point(1)).outputs.tolist()


@pytest.fixture(scope="module")
def runs(stack, local_ray):
    """A run of one iteration and one of three, and an algorithm to restore them into."""
    short, long, spare = (built(tiny(Walk, stack, lr=0.01, seed=seed)) for seed in (1, 2, 3))
    with short as first, long as second, spare as third:
        for algo in (first, second, second, second):
            algo.train()
        yield first, second, third


def restored(runs, stack, path):
    """What each way finds there."""
    spare, found = runs[-1], {}
    for name, restore in offered(RESTORES, stack).items():
        spare.train()
        restore(spare, path)
        found[name] = state_of(spare)
    return found


def test_what_a_save_returns_is_restored(runs, stack, tmp_path):
    for name, save in offered(SAVES, stack).items():
        found = restored(runs, stack, save(runs[0], str(tmp_path / name)))
        assert found == dict.fromkeys(found, state_of(runs[0])), name


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (1, 0, 1)], ids=["longer", "shorter", "back"])
def test_a_folder_gives_the_run_that_was_saved_last(runs, stack, tmp_path, order):
    *earlier_runs, last = (runs[index] for index in order)
    saves = offered(SAVES, stack)
    for earlier_way, last_way in itertools.product(saves, repeat=2):
        folder = str(tmp_path / f"{earlier_way}, {last_way}")
        for algo in earlier_runs:
            saves[earlier_way](algo, folder)
        saves[last_way](last, folder)
        found = restored(runs, stack, folder)
        assert found == dict.fromkeys(found, state_of(last)), (earlier_way, last_way)


def test_a_second_run_goes_on_saving_below_the_first(runs, stack, tmp_path):
    runs[1].save(str(tmp_path))
    with built(tiny(Walk, stack, lr=0.01)) as algo:
        for _ in range(2):
            algo.train()
            algo.save(str(tmp_path))
        with native.stopping(rlshim.from_checkpoint(tmp_path)) as opened:
            assert state_of(opened) == state_of(algo)
