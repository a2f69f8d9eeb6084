"""Reads the YAML and JSON files of `rllib train`, and a trial's `params.json`. It runs nothing."""

from __future__ import annotations

import itertools
import json
import os
import re
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import yaml

from rlshim._helpers import did_you_mean
from rlshim._releases.checkpoints import EXPERIMENT_OPTIONS, TUNE_PARAMS
from rlshim._releases.settings import SETTINGS
from rlshim._releases.support import ALGORITHMS
from rlshim._settings.names import todays_name
from rlshim._types import Settings
from rlshim.errors import ConfigError

MAX_BYTES, MAX_NESTING, MAX_VALUES = 2**20, 40, 50_000  # values count once for each alias
_TOO_DEEP = f"nested past {MAX_NESTING} levels"


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> object:
        _check_size(node, 0, itertools.count())
        return super().construct_document(node)


# YAML 1.1 takes 3e-4 for text. Tune's own files write tuples with this tag.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+.0123456789"),
)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_yaml_seq)


def _check_size(node: yaml.Node, depth: int, counter: Iterator[int]) -> None:
    """Before anything is built, since aliases can make a small file stand for a huge value."""
    if depth > MAX_NESTING or next(counter) > MAX_VALUES:
        problem = _TOO_DEEP if depth > MAX_NESTING else f"more than {MAX_VALUES} values"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    if not isinstance(node, yaml.CollectionNode):
        _refuse_other_bases(node)
        return
    parts = node.value
    if isinstance(node, yaml.MappingNode):
        _refuse_repeated_keys(node)
        parts = itertools.chain(*node.value)
    for part in parts:
        _check_size(part, depth + 1, counter)


def _refuse_other_bases(node: yaml.Node) -> None:
    """YAML 1.1 reads 04000 as an octal number, and 1:30 as 90."""
    is_number = node.tag.endswith((":int", ":float"))
    if is_number and re.fullmatch(r"[-+]?0+[1-7][0-7_]+|.*:.*", node.value):
        problem = f"{node.value} is ambiguous. Write a plain decimal number, or text in quotes"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
            continue
        if key.value in seen:
            problem = f"{key.value!r} is given twice"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(key.value)


def parse_yaml(text: bytes | str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        raise ConfigError(f"{source}, line {line}: {error.problem}. Correct it.") from None
    except RecursionError:
        raise ConfigError(f"{source} is {_TOO_DEEP}. Correct it.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{source} is not YAML: {error}. Save it as UTF-8 text.") from None


def read_document(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{file} cannot be read ({error.strerror}). Check the path.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{file} is past the limit of {MAX_BYTES} bytes. Move data out of it.")
    if file.suffix.lower() != ".json" or not data.strip():
        return parse_yaml(data, str(file))
    try:
        return json.loads(data, object_pairs_hook=_without_doubles)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{file}, line {error.lineno}: {error.msg}. Correct it.") from None
    except (ValueError, RecursionError) as error:
        problem = _TOO_DEEP if isinstance(error, RecursionError) else error
        raise ConfigError(f"{file}: {problem}. Correct it.") from None


def _without_doubles(pairs: list[tuple[str, Any]]) -> Settings:
    found: Settings = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value and value == value:  # NaN is a value too
            raise ValueError(f"{key!r} is given twice")
    return found


class Experiment(NamedTuple):
    file: Path
    name: str
    algorithm: str | None  # as the file states it
    config: Settings
    stop: Settings
    options: Settings  # by the names of `EXPERIMENT_OPTIONS`

    @property
    def likely_algorithm(self) -> str | None:
        """Tune names a trial's folder after it."""
        start = re.split("_|Trainer", self.file.absolute().parent.name)[0].lower()
        is_trials = self.file.name == TUNE_PARAMS
        return next((name for name in ALGORITHMS if is_trials and name.lower() == start), None)


def choose_experiment(path: str | os.PathLike[str], name: str | None) -> Experiment:
    file = Path(path).expanduser()
    file = file / TUNE_PARAMS if file.is_dir() else file
    document = read_document(file)
    if not isinstance(document, dict) or not document:
        found = "is empty" if not document else f"holds {document!r:.60}"
        raise ConfigError(
            f"{file}, line 1: the file {found}. It needs settings, or `run` and `config`."
        )
    named = {str(key): part for key, part in document.items() if _is_experiment(key, part)}
    if _is_experiment(None, document):
        named = {file.stem: document}
    elif not named:  # a trial's searched values stand twice: under their paths, and in their places
        named = {file.stem: {"config": {k: x for k, x in document.items() if "/" not in str(k)}}}
    elif len(named) < len(document):
        stray = [key for key in document if str(key) not in named and not _is_anchor(key, file)]
        if stray:
            raise ConfigError(
                f"{file}: {stray} stand beside the experiments {list(named)}, and belong to none. "
                "Indent them under one, or remove them."
            )
    if name is None and len(named) == 1:
        (name,) = named
    if name is None or name not in named:
        asked = (
            "Choose one"
            if name is None
            else f"None is called {name!r}.{did_you_mean(name, named)} Choose one"
        )
        raise ConfigError(
            f"{file} has the experiments {list(named)}. {asked} with experiment= or --experiment."
        )
    return _experiment(file, name, named[name])


def _is_experiment(name: object, part: object) -> bool:
    """Not if it stands under the name of a setting, whatever it holds."""
    if not isinstance(part, dict) or name == "config" or todays_name(str(name)) in SETTINGS:
        return False
    return "run" in part or ("config" in part and bool(part.keys() & {"env", "stop"}))


def _is_anchor(name: object, file: Path) -> bool:
    """Whether it is only there for the experiments to refer to."""
    return bool(re.search(rf"(?m)^\W?{re.escape(str(name))}\W?: *&".encode(), file.read_bytes()))


def _experiment(file: Path, name: str, given: Settings) -> Experiment:
    parts = {key: given.get(key) or {} for key in ("config", "stop", "checkpoint_config")}
    for key, part in parts.items():
        if not isinstance(part, dict):
            raise ConfigError(f"{file}: `{key}` is {part!r:.60}. Write it as names with values.")
    config = dict(parts["config"])
    if given.get("env") is not None:
        config["env"] = given["env"]
    if str(config.pop("use_pytorch", "")).lower() == "true":
        config["framework"] = "torch"
    options = {}
    for key, value in {**given, **parts["checkpoint_config"]}.items():
        if key in EXPERIMENT_OPTIONS:
            options[EXPERIMENT_OPTIONS[key]] = value
        elif key not in ("run", "env", *parts):
            hint = did_you_mean(key, ["run", "env", *parts, *EXPERIMENT_OPTIONS])
            raise ConfigError(
                f"{file}: an experiment has no `{key}`.{hint} Settings go under `config`."
            )
    return Experiment(file, name, given.get("run"), config, parts["stop"], options)
