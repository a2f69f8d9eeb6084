"""The examples, Tune, and the code in the manual."""

import importlib
import json
import os
import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import rlshim
from rlshim._releases.table import Span
from rlshim.errors import ConfigError
from tests.support import native
from tests.support.configs import tiny
from tests.support.envs import Pair

ROOT = Path(__file__).parents[2]
TUNE_CHANGES = Span("-2.10, 2.21, 2.24, 2.34, 2.40, 2.43, 2.51, 2.55, 2.61-")
pytestmark = pytest.mark.usefixtures("local_ray")


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


@pytest.mark.thorough(also_on_newest=True)
def test_quickstart_learns(capsys):
    example("quickstart.py")["main"]()
    returns = [
        float(x) for x in re.findall(r"iteration \d+: return (\S+)", capsys.readouterr().out)
    ]
    assert returns[0] < 9 and returns[-1] > 17


@pytest.mark.thorough
def test_full_training(stack, capsys):
    example("full_training.py")["main"](stack)
    printed = capsys.readouterr().out
    assert [x == "None" for x in re.findall(r"evaluation (\S+)\n", printed)] == [True, False] * 2
    assert re.search(r"acted: return [012]\.0", printed)
    assert sorted(re.findall(r"tuned: lr (\S+), steps 256", printed)) == ["0.001", "0.01"]


@pytest.mark.thorough
def test_connect_four_beats_a_random_player_with_no_illegal_move(capsys):
    pytest.importorskip("pygame", reason="not run: it needs pygame")
    example("connect_four.py")["main"]()
    figures = re.findall(r"won (\S+), illegal (\S+)", capsys.readouterr().out)
    assert {illegal for _, illegal in figures} == {"0.00"}
    assert float(figures[-1][0]) >= 0.8


@pytest.mark.thorough
def test_self_play_learns_to_beat_the_expert(tmp_path, capsys):
    video = tmp_path / "nim.gif" if find_spec("imageio") else None
    example("self_play.py")["main"](video=video)
    rates = [float(rate) for rate in re.findall(r"wins (\S+) against", capsys.readouterr().out)]
    assert rates[-1] >= 0.7 > rates[0]
    assert video is None or video.read_bytes().startswith(b"GIF")


@pytest.mark.thorough
def test_curiosity_opens_a_lock_that_plain_ppo_does_not(stack):
    main = example("curiosity.py")["main"]
    assert main(stack) > 0.9
    assert main(stack, is_curious=False) == 0


def test_tune_stops_on_a_metric_and_its_checkpoint_loads(tmp_path):
    if native.RAY not in TUNE_CHANGES and not os.environ.get("RLSHIM_EVERYTHING"):
        pytest.skip("not run: a Tune trial is slow, so only releases near Tune's changes run one")
    config = tiny(Pair, native.STACKS[-1], train_batch_size=24, rollout_fragment_length=24)
    analysis = rlshim.tune(
        config,
        stop={"timesteps_total": 48, "training_iteration": 5},
        param_space={"model": {"fcnet_hiddens": [{"grid_search": [6]}]}},
        storage_path=tmp_path / "with space",
        metric="policy_return_mean/shared_policy",
        checkpoint_at_end=True,
        verbose=0,
    )
    assert rlshim.metrics(analysis.best_result).training_iteration == 2
    assert any(tmp_path.rglob("checkpoint_*"))
    with native.stopping(rlshim.from_checkpoint(analysis.best_trial.checkpoint)) as algo:
        assert rlshim.metrics(algo.train()).env_steps_lifetime == 72


@pytest.mark.parametrize(
    ("stop", "complaint"),
    [
        ({"episode_retrun_mean": 1}, "Did you mean 'episode_return_mean'"),
        ({"evaluation/episode_return_mean": 1}, "needs evaluation"),
        ({"losses/typo": 1}, "names no policy"),
        ({"custom/hits": 1}, "needs a callback"),
        ({"training_iteration": "soon"}, "must be a number"),
        ({}, "is empty"),
    ],
)
def test_a_limit_that_could_never_be_reached_is_refused(stop, complaint):
    with pytest.raises(ConfigError, match=complaint):
        rlshim.tune(tiny(Pair, "old"), stop=stop)


def examples_in(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
TAUGHT = [page for page in PAGES if examples_in(page)]


def test_no_snippet_escapes_the_run():
    assert len(TAUGHT) == 14
    assert [page for page in PAGES if "```py\n" in (ROOT / page).read_text()] == []


@pytest.mark.thorough(also_on_newest=True)
@pytest.mark.parametrize("page", TAUGHT)
def test_each_snippet_runs_as_it_stands(page, tmp_path, monkeypatch, capsys):
    """Each has names of its own. A first line may name its file, or the Ray that it is for."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("tests").symlink_to(ROOT / "tests")  # as in a clone
    for block in examples_in(page):
        file, least = re.match(r"# (\w+\.py)\n", block), re.match(r"# For Ray (\d+)\.(\d+)", block)
        if least and tuple(map(int, least.groups())) > native.RAY:
            continue
        if file:
            Path(file[1]).write_text(block)
            importlib.invalidate_caches()
        if file and file[1].startswith("test_"):
            variables = {name: x for name, x in os.environ.items() if not name.startswith("RLSHIM")}
            subprocess.run([sys.executable, "-m", "pytest", file[1]], env=variables, check=True)
        elif not file:
            exec(compile(block, page, "exec"), {"__name__": "manual"})
            shown = re.findall(r"```text\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
            printed = capsys.readouterr().out.splitlines()
            assert "\nassert " in block or set(shown[0].splitlines()) <= set(printed)


def test_the_downstream_example_conforms_and_a_faulty_copy_does_not(assert_conforms):
    nim = example("downstream/nim_game.py")["Nim"]
    assert_conforms(nim)

    class Unpaid(nim):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, dict.fromkeys(rewards, float("nan")), *rest

    with pytest.raises(rlshim.errors.EnvCheckError, match="bad reward"):
        assert_conforms(Unpaid)


def test_conformance_fails_for_an_env_that_loses_a_reward(api_stack):
    from rlshim._check.training import check_training

    class PaysNobody(Pair):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, {**rewards, "ghost": 1}, *rest

    with pytest.raises(rlshim.errors.EnvError, match="'ghost'.*never acted"):
        check_training(PaysNobody, None, api_stack)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (
            lambda row: row._replace(reward=0.0),
            r"played \(steps, return\) \[\(3, 3.0\).* hold \[\(3, 0",
        ),
        (lambda row: row._replace(ends=False), "with wrong endings"),
    ],
    ids=["rewards", "endings"],
)
def test_conformance_fails_for_batches_that_differ_from_the_play(
    api_stack, spoil, complaint, monkeypatch
):
    from rlshim._check.training import check_training
    from rlshim._stacks.choice import STACKS

    sample = STACKS[api_stack].runner.sample_rows
    monkeypatch.setattr(STACKS[api_stack].runner, "sample_rows", lambda s: map(spoil, sample(s)))
    with pytest.raises(rlshim.errors.EnvError, match=complaint):
        check_training(Pair, None, api_stack)


def test_the_check_command(tmp_path, capsys, monkeypatch):
    from rlshim._cli.command import main

    monkeypatch.chdir(ROOT)
    assert main(["check", "examples/downstream/nim_game.py:Nim", "--train", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["training"] == dict.fromkeys(native.STACKS, "passed")
    assert (
        main(["check", "tests.integration.test_check_env:Faulty", "--env-config", '{"level": 1}'])
        == 1
    )
    assert "[not finite] agent 'a', episode 0, step 1" in capsys.readouterr().out
