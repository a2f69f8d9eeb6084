"""Reading experiment files."""

import pytest

from rlshim._build.files import choose_experiment
from rlshim.errors import ConfigError

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30))


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("a.yaml", None, "cannot be read"),
        ("a.json", " \n", "line 1: the file is empty"),
        ("a.yaml", "run: PPO\nconfig:\n\tlr: 1", "line 3"),
        ("a.yaml", "run: PPO\nrun: DQN", "line 2: 'run' is given twice"),
        ("a.yaml", "run: PPO\nconfg: {}", "Did you mean 'config'"),
        ("a.yaml", "lr: !!python/object/apply:print [1]", "line 1"),
        ("a.yaml", "one:\n  run: PPO\nconfig:\n  lr: 1", r"\['config'\] stand beside"),
        ("a.yaml", "a: &a [*a]", "line 1: nested past"),
        ("a.yaml", LAUGHS, r"line \d+: more than 50000 values"),
        ("a.yaml", "a:\n " + "[" * 5000, "nested past"),
        ("a.json", "\n" + "[" * 5000, "nested past"),
        ("a.json", '{"lr": 1,\n}', "line"),
        ("a.json", " " * 2**21, "past the limit"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_file_is_refused_at_once(name, text, complaint, tmp_path):
    if text is not None:
        (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=complaint):
        choose_experiment(tmp_path / name, None)


@pytest.mark.parametrize(
    ("text", "config"),
    [
        ("env_config: {run: 3}\nlr: 1", {"env_config": {"run": 3}, "lr": 1}),
        ("common: &common {lr: 1}\none: {run: PPO, config: *common}", {"lr": 1}),
    ],
)
def test_neither_a_setting_nor_an_anchor_is_taken_for_an_experiment(text, config, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    assert choose_experiment(tmp_path / "a.yaml", None).config == config
