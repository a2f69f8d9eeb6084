"""The `rlshim` command. Exit codes: 0 all is well, 1 a fault was found, 2 it could not run."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import json
import sys
from pathlib import Path
from typing import Any, Sequence

import rlshim
from rlshim._cli import doctor, records, scaffold
from rlshim._cli.env_loading import load_env, load_env_config
from rlshim._cli.installing import ensure_gym_wheel
from rlshim._cli.migrate import project
from rlshim._releases import dependencies
from rlshim._releases.dependencies import constraints_for
from rlshim._releases.profile import installed_profile
from rlshim._releases.support import stacks_of
from rlshim._releases.table import NEWEST, select
from rlshim._types import Settings
from rlshim.errors import EnvCheckError, RlshimError, ToolingError


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return options.run(options)
    except (RlshimError, OSError) as error:
        print(f"rlshim: {error}", file=sys.stderr)
        return 2
    except SystemExit as error:  # as from an env's close()
        print(f"rlshim: the env called sys.exit({error.code!r}). Raise instead.", file=sys.stderr)
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rlshim", description=__doc__)
    parser.add_argument("--version", action="version", version=f"rlshim {rlshim.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any, *, has_report: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(run.__name__[1:], help=run.__doc__, description=run.__doc__)
        sub.set_defaults(run=run)
        if has_report:
            sub.add_argument("--json", action="store_true", help="print the report as JSON")
        return sub

    command(_doctor)
    check = command(_check)
    check.add_argument("env", help="package.module:Env or file.py:Env")
    check.add_argument("--env-config", metavar="JSON", help="a JSON object or its file")
    check.add_argument("--episodes", type=int, default=3)
    check.add_argument("--max-steps", type=int, default=10_000, help="of one episode")
    check.add_argument("--seed", type=int, default=0)
    check.add_argument(
        "--ignore", action="append", default=[], metavar="KIND",
        help='waive findings of a kind, such as "out of range"',
    )  # fmt: skip
    check.add_argument("--train", action="store_true", help="also train briefly on each API stack")
    train = command(_train)
    train.add_argument("file", type=Path, help="YAML or JSON for `rllib train`, or a params.json")
    train.add_argument("--experiment", metavar="NAME", help="if the file has several")
    train.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE",
        help="such as lr=3e-4, env_config.size=5 or env=game.py:Game",
    )  # fmt: skip
    train.add_argument(
        "--stop", action="append", default=[], metavar="KEY=VALUE",
        help="in place of the file's rules, such as training_iteration=10",
    )  # fmt: skip
    train.add_argument("-o", "--output", metavar="DIR", help="default: rlshim_results")
    train.add_argument(
        "--checkpoint-every", type=int, metavar="N", help="besides the one at the end"
    )
    train.add_argument("--restore", metavar="CHECKPOINT")

    migrate = command(_migrate)
    migrate.add_argument("path", type=Path, help="a project's folder, or one file")
    migrate.add_argument("--write", action="store_true", help="change the files, and show no diff")
    migrate.add_argument(
        "--from", dest="release", metavar="RELEASE", help="list its other defaults"
    )

    export = command(_export, has_report=False)
    export.add_argument("source", help="a weights file, or with Ray a checkpoint")
    export.add_argument("file", help="such as policy.onnx")
    export.add_argument("--policy", metavar="ID", help="if there are several")
    export.add_argument("--network", metavar="CLASS", help="package.module:Net or file.py:Net")
    export.add_argument("--agent", metavar="ID", help="if it has a filter for each agent")

    constraints = command(_constraints, has_report=False)
    constraints.add_argument("release", help="such as 2.6, 2.6.3, ray2.6 or v2.6.3")
    constraints.add_argument("--locked", action="store_true", help="pin every package")
    constraints.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="instead of printing"
    )
    constraints.add_argument(
        "--wheels", type=Path, default=Path(".rlshim-wheels"), metavar="DIR",
        help="where Ray 1.x's gym wheel is built (default: %(default)s)",
    )  # fmt: skip
    init = command(_init, has_report=False)
    init.add_argument("env", nargs="?", help="package.module:Env, for the first test")
    init.add_argument(
        "--ray", nargs="+", default=["1.13", "2.6", "2.40", NEWEST.name], metavar="RELEASE"
    )
    init.add_argument("--source", help="rlshim's checkout, wheel or git URL (default: this one's)")
    init.add_argument("--folder", type=Path, default=Path(), help="the repository (default: here)")
    matrix = command(_matrix)
    matrix.add_argument(
        "work_dir", nargs="?", type=Path, default=Path(".tox"), help="default: .tox"
    )
    return parser


def _show(options: argparse.Namespace, report: Any, text: str) -> None:
    print(json.dumps(report, indent=2, default=repr) if options.json else text)


def _doctor(options: argparse.Namespace) -> int:
    """Report on the installed Ray, and on each dependency that is known to break it."""
    report = doctor.diagnose()
    _show(options, report, doctor.as_text(report))
    return 0 if report["ok"] else 1


def _check(options: argparse.Namespace) -> int:
    """Play an env and report its faults."""
    env_config = load_env_config(options.env_config)
    training: dict[str, str] = {}
    with contextlib.redirect_stdout(sys.stderr):  # envs and Ray print too
        check_env, env = rlshim.check_env, load_env(options.env)
        ignore = ",".join(options.ignore)
        limits = {name: getattr(options, name) for name in ("episodes", "max_steps", "seed")}
        try:
            report = check_env(env, env_config, ignore=ignore, **limits)
        except EnvCheckError as error:
            report = error.report
        if options.train and not report.errors:
            training = _train_briefly(env, env_config, ignore)
    ok = not report.errors and all(outcome == "passed" for outcome in training.values())
    lines = [f"Training on the {stack} API stack: {outcome}" for stack, outcome in training.items()]
    _show(
        options,
        {**dataclasses.asdict(report), "training": training, "ok": ok},
        "\n".join([str(report), *lines]),
    )
    return 0 if ok else 1


def _train_briefly(env: Any, env_config: Settings, ignore: str) -> dict[str, str]:
    from rlshim._check.training import check_training, local_cluster

    outcomes = {}
    with local_cluster():
        for stack in stacks_of(installed_profile()):
            try:
                check_training(env, env_config, stack, ignore=ignore)
                outcomes[stack] = "passed"
            except (Exception, SystemExit) as error:  # whoever's it is, it is a finding
                outcomes[stack] = f"failed: {type(error).__name__}: {error.__cause__ or error}"
    return outcomes


def _train(options: argparse.Namespace) -> int:
    """Train from a file, as `rllib train` did. Ctrl-C or SIGTERM saves a last checkpoint."""
    installed_profile()
    from rlshim._build.files import choose_experiment
    from rlshim._cli.train import Terminated, Training, assignments

    experiment = choose_experiment(options.file, options.experiment)
    flags = {name: getattr(options, name) for name in ("output", "checkpoint_every", "restore")}
    experiment.options.update({name: value for name, value in flags.items() if value is not None})
    experiment = experiment._replace(stop=assignments(options.stop, "--stop") or experiment.stop)
    say = functools.partial(print, file=sys.stderr if options.json else sys.stdout, flush=True)
    code = 0
    with contextlib.redirect_stdout(sys.stderr):  # envs and Ray print too
        training = Training(experiment, assignments(options.set, "--set"), say)
        try:
            training.run()
        except KeyboardInterrupt as interruption:
            code = 143 if isinstance(interruption, Terminated) else 130
    if options.json:
        report = {"experiment": experiment.name, "interrupted": bool(code)}
        _show(options, {**report, "trials": training.trials}, "")
    return code


def _migrate(options: argparse.Namespace) -> int:
    """Point a project's imports of RLlib at rlshim, and list what is left to do."""
    defaults = project.changed_defaults(select(options.release)) if options.release else []
    report = {**project.migrate(options.path, writes=options.write), "defaults": defaults}
    _show(options, report, project.as_text(report, has_written=options.write))
    return 1 if report["leftovers"] or report["unreadable"] else 0


def _export(options: argparse.Namespace) -> int:
    """Write one policy as ONNX."""
    network = load_env(options.network) if options.network else None
    arguments = options.source, options.file, options.policy, network
    print(f"wrote {rlshim.export_onnx(*arguments, agent_id=options.agent)}")
    return 0


def _constraints(options: argparse.Namespace) -> int:
    """Print constraints under which a release installs with pip or uv."""
    release = select(options.release)
    wanted = " ".join(f'"{text}"' for text in dependencies.requirements_for(release))
    bounds = dependencies.bounds_for(release, with_torch=True)
    torch = [dependencies.torch_for(release), *(b.requirement for b in bounds if b.for_torch)]
    lines = [
        f"# For Ray {release.version}, on Python {release.pythons}. Install with:",
        f"#   pip install -c THIS_FILE {wanted}",
        f"# A torch that fits, on Python {dependencies.python_for(release)}: {', '.join(torch)}",
    ]
    if dependencies.needs_gym_wheel(release):
        lines.append(f"--find-links {ensure_gym_wheel(options.wheels.resolve()).as_uri()}")
    text = "\n".join([*lines, *constraints_for(release, locked=options.locked)])
    if options.output:
        options.output.write_text(text + "\n")
    else:
        print(text)
    return 0


def _init(options: argparse.Namespace) -> int:
    """Write a tox configuration, a first test and a GitHub Actions matrix. Overwrites nothing."""
    releases = [select(name) for names in options.ray for name in names.split(",") if name.strip()]
    source = options.source or scaffold.installed_source()
    files = scaffold.files_for(options.folder, options.env, releases, source)
    for name, written in scaffold.write_new(options.folder, files).items():
        print(
            f"wrote {name}"
            if written
            else f"kept what you have; {name} would hold:\n\n{files[name]}"
        )
    if scaffold.is_local(source):
        print(scaffold.LOCAL_SOURCE)
    return 0


def _matrix(options: argparse.Namespace) -> int:
    """Turn the results of tox's last runs into a Markdown table."""
    found = records.in_order(map(records.read, options.work_dir.glob(f"*/{records.NAME}")))
    if not found:
        raise ToolingError(
            f"{options.work_dir} holds no results. Run tox with rlshim's plugin first."
        )
    _show(options, found, records.table(found))
    return 0 if all(record.get("passed") for record in found) else 1
