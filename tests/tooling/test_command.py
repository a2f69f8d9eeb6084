"""The `rlshim` command and the plugins, as far as they work without Ray."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rlshim._cli import records
from rlshim._cli.command import main
from rlshim._cli.env_loading import load_env, load_env_config
from rlshim.errors import ToolingError

ROOT = Path(__file__).parents[2]


def run(*arguments, cwd, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("TOX", "RLSHIM"))}
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(
        command, cwd=cwd, env={**environment, **variables}, capture_output=True, text=True
    )


def test_version_and_usage(tmp_path):
    assert run("rlshim", "--version", cwd=tmp_path).stdout.startswith("rlshim 0.")
    assert run("rlshim", cwd=tmp_path).returncode == 2


def test_constraints(capsys):
    assert main(["constraints", "v2.10"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "ray==2.10.0" in lines and "pyarrow<21" in lines
    assert main(["constraints", "2.6.1", "--locked"]) == 0
    assert [x for x in capsys.readouterr().out.splitlines() if x.startswith("ray")] == [
        "ray==2.6.1"
    ]
    assert main(["constraints", "2.40"]) == 0
    assert "torch==2.3.1, numpy<2\n" in capsys.readouterr().out
    assert main(["constraints", "2.15"]) == 2
    assert "2.0-2.12, 2.20-2.24" in capsys.readouterr().err


def test_doctor_names_the_cause_when_ray_crashes_on_import(tmp_path):
    for name, version in (("ray", "2.0.0"), ("numpy", "2.0.2"), ("protobuf", "3.20.3")):
        (tmp_path / f"{name}-{version}.dist-info").mkdir()
        (tmp_path / f"{name}-{version}.dist-info" / "METADATA").write_text(
            f"Name: {name}\nVersion: {version}\n"
        )
    (tmp_path / "ray.py").write_text("raise AttributeError('no bool8')")
    done = run("rlshim", "doctor", "--json", cwd=tmp_path)
    report = json.loads(done.stdout)
    assert (done.returncode, report["import_error"], report["stacks"]) == (
        1,
        "AttributeError: no bool8",
        ["old"],
    )
    fixes = {problem["package"]: problem["fix"] for problem in report["problems"]}
    assert fixes["numpy"] == "pip install 'numpy<1.24'" and "protobuf" not in fixes


def test_doctor_without_ray(tmp_path):
    done = run("rlshim", "doctor", cwd=tmp_path)
    assert done.returncode == 1 and "fix: pip install 'ray[rllib]>=1.11'" in done.stdout


def test_init_overwrites_nothing_and_tox_reads_what_it_writes(tmp_path, capsys):
    source = tmp_path / "odd {name} #1; x"
    source.mkdir()
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "test_rlshim.py").write_text("mine")
    assert (
        main(
            [
                "init",
                "game.env:Game",
                "--ray",
                "2.10,1.12.0",
                "--source",
                str(source),
                "--folder",
                str(tmp_path),
            ]
        )
        == 0
    )
    assert (tmp_path / "tests" / "test_rlshim.py").read_text() == "mine"
    said = capsys.readouterr().out
    assert "from game.env import Game" in said and "GitHub cannot reach" in said
    assert "{posargs:tests/test_rlshim.py}" in (tmp_path / "tox.ini").read_text()
    assert '["ray2.10", "ray1.12.0"]' in (tmp_path / ".github/workflows/ray-matrix.yml").read_text()
    shown = run(
        "tox", "config", "-e", "ray1.12.0", "-k", "deps", "-x", "tox.requires=", cwd=tmp_path
    )
    assert f"rlshim @ {source.as_uri()}\n" in shown.stdout


def test_init_does_not_hide_tox_settings_or_write_code_from_its_argument(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.tox]\n")
    common = ["--source", str(ROOT), "--folder", str(tmp_path)]
    assert main(["init", "os; print(1):Game", *common]) == 2
    assert main(["init", "pkg.class:Env", *common]) == 2
    assert main(["init", "--ray", ",", *common]) == 2
    assert main(["init", *common]) == 0
    assert not (tmp_path / "tox.ini").exists()


def test_matrix(tmp_path, capsys):
    assert main(["matrix", str(tmp_path)]) == 2
    for name, passed in (("2.10", False), ("2.9", True)):
        (tmp_path / name).mkdir()
        record = {"env": f"ray{name}", "ray": f"{name}.0", "python": "3.11", "passed": passed}
        records.write(tmp_path / name / records.NAME, {**record, "stacks": {"old": {"passed": 2}}})
    assert main(["matrix", str(tmp_path)]) == 1
    assert capsys.readouterr().out.splitlines()[2:] == [
        "| ray2.9 | 2.9.0 | 3.11 | passed | 2 passed | not run |",
        "| ray2.10 | 2.10.0 | 3.11 | FAILED | 2 passed | not run |",
    ]


@pytest.mark.parametrize(
    "fault", [{"passed": "yes"}, {"stacks": []}, {"stacks": {"old": 3}}, {"env": 1}, {"ray": None}]
)
def test_matrix_reports_a_malformed_record(fault, tmp_path, capsys):
    (tmp_path / "a").mkdir()
    record = {"env": "a", "ray": "2.9.0", "python": "3.11", **fault}
    records.write(tmp_path / "a" / records.NAME, record)
    assert main(["matrix", str(tmp_path)]) == 2
    assert "is not a whole record" in capsys.readouterr().err


def test_text_in_a_cell_stays_text():
    record = {"env": "<b>\n[x](y)|\\", "ray": "2.9.0", "python": "3.11"}
    assert records.table([record]).splitlines()[2].startswith(r"| \<b\> \[x\](y)\|\\ | 2.9.0")


def test_envs_and_configs_are_found_as_users_name_them(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my game.py").write_text("class Game:\n    step = 1")
    assert load_env(f"{tmp_path}/my game.py:Game").step == 1
    with pytest.raises(ToolingError, match=r"has no Gaem. Its envs are \['Game'\]"):
        load_env(f"{tmp_path}/my game.py:Gaem")
    (tmp_path / "config.json").write_text('{"size": 3}\r\n', encoding="utf-8-sig")
    assert (
        load_env_config(str(tmp_path / "config.json"))
        == load_env_config(' {"size": 3}')
        == {"size": 3}
    )
    with pytest.raises(ToolingError, match="is not JSON"):
        load_env_config("{'size': 3}")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tox.ini", "[tox]\nenv_list = ray2.6, docs\n[testenv]\npackage = skip\n"),
        (
            "pyproject.toml",
            '[tool.tox]\nenv_list = ["ray2.6", "docs"]\nenv_run_base.package = "skip"\n',
        ),
    ],
)
def test_the_tox_plugin_configures_ray_environments_alone(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    shown = run(
        "tox", "config", "-e", "ray2.6,docs", "-k", "description", "rlshim_torch", cwd=tmp_path
    ).stdout
    ray, other = shown.split("[testenv:docs]")
    assert "run on Ray 2.6.3" in ray and "rlshim_torch = False" in ray
    assert "Ray" not in other and "rlshim_torch = False" not in other


@pytest.mark.parametrize(
    ("env", "complaint"),
    [("ray2.15", "names no Ray release"), ("py311-ray1.13", "has no wheel for Python 3.11")],
)
def test_the_tox_plugin_fails_with_the_cause(tmp_path, env, complaint):
    (tmp_path / "tox.ini").write_text(f"[tox]\nenv_list = {env}\n[testenv]\npackage = skip\n")
    done = run("tox", cwd=tmp_path)
    assert done.returncode and complaint in done.stdout


def test_the_tox_plugin_never_passes_on_the_wrong_ray(tmp_path):
    (tmp_path / "tox.ini").write_text("[testenv]\npackage = skip\ncommands = python -c pass\n")
    done = run("tox", "run", "-e", "ray2.40", "--skip-env-install", cwd=tmp_path)
    assert done.returncode and "needs Ray 2.40.0 but holds none" in done.stdout


def test_the_pytest_marker_selects_by_release_stack_and_feature(tmp_path):
    (tmp_path / "ray.py").write_text("__version__ = '2.34.0'")  # only the version is read
    (tmp_path / "test_it.py").write_text(
        "import pytest\n"
        "def test_both(api_stack): pass\n"
        "@pytest.mark.rlshim(releases='-2.9')\ndef test_early(): pass\n"
        "@pytest.mark.rlshim(stack='new')\ndef test_stack(api_stack): pass\n"
        "@pytest.mark.rlshim(feature='DQN')\ndef test_feature(api_stack): pass\n"
    )
    lines = run("pytest", "-v", "--strict-markers", cwd=tmp_path).stdout.splitlines()
    passed = {line.split("::")[1].split()[0] for line in lines if "PASSED" in line}
    assert passed == {"test_both[old]", "test_both[new]", "test_stack[new]", "test_feature[old]"}
