"""`rlshim train`, as a user runs it."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rlshim._cli.command import main

FILE = """\
walk:
  run: PPO
  env: tests.support.envs.Walk
  stop: {timesteps_total: 40}
  checkpoint_freq: 1
  keep_checkpoints_num: 1
  config:
    num_workers: 0
    train_batch_size: 20
    sgd_minibatch_size: 20
    num_sgd_iter: 1
    lr: {grid_search: [1e-3, 1e-4]}
"""


@pytest.fixture
def command(tmp_path):
    (tmp_path / "walk.yaml").write_text(FILE)
    return [
        "train",
        str(tmp_path / "walk.yaml"),
        "-o",
        str(tmp_path),
        "--set",
        "model.fcnet_hiddens=[8]",
    ]


def test_each_trial_trains_to_its_stop_and_is_saved(command, local_ray, capsys):
    assert main([*command, "--set", "horizon=2", "--json"]) == 0
    printed = capsys.readouterr()
    trials = json.loads(printed.out)["trials"]
    assert [trial["settings"] for trial in trials] == [{"lr": 1e-3}, {"lr": 1e-4}]
    assert [row["episode_return_mean"] for row in trials[1]["iterations"]] == [3, 3]
    assert "iteration 2  steps 40  return 3" in printed.err
    last = Path(trials[1]["checkpoint"])
    assert list(last.parent.iterdir()) == [last]


def test_a_bad_setting_is_told_before_anything_runs(command, capsys):
    assert main([*command, "--set", "gama=1"]) == 2
    assert "Did you mean 'gamma'" in capsys.readouterr().err


@pytest.mark.thorough
def test_ctrl_c_keeps_a_checkpoint(command, tmp_path):
    options = ["--set", "lr=0.1", "--stop", "training_iteration=100000", "--checkpoint-every", "0"]
    running = subprocess.Popen(
        [sys.executable, "-m", "rlshim", *command, *options], stdout=subprocess.PIPE, text=True
    )
    try:
        assert running.stdout.readline().startswith("iteration 1 ")
        running.send_signal(signal.SIGINT)
        assert running.communicate(timeout=120)[0].splitlines()[-1].startswith("Saved ")
    finally:
        running.kill()
    assert running.returncode == 130
    assert len(list(tmp_path.glob("walk/checkpoint_*/rlshim_manifest.json"))) == 1
