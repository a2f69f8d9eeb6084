"""The frames that an env renders, as a GIF or an MP4."""

from __future__ import annotations

import importlib
import os
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from rlshim._helpers import Parameters
from rlshim._types import AnyEnv
from rlshim.errors import ConfigError, EnvError

_PACKAGES = {".gif": ["imageio"], ".mp4": ["imageio", "imageio_ffmpeg"]}
_FRAMES_A_SECOND = 10


class Video:
    def __init__(self, file: str | os.PathLike[str]) -> None:
        self._file = Path(file).expanduser()
        self._kind = self._file.suffix.lower()
        if self._kind not in _PACKAGES:
            raise ConfigError(f"video is {str(file)!r}. Give a name that ends in .gif or .mp4.")
        if not all(map(find_spec, _PACKAGES[self._kind])):
            raise ConfigError('A video needs imageio. Run: pip install "rlshim[video]"')
        self._frames: list[Any] = []

    def add_frame(self, env: AnyEnv) -> None:
        takes_mode = "mode" in Parameters(env.render).names  # as in gym
        frame = env.render(mode="rgb_array") if takes_mode else env.render()
        if not isinstance(frame, np.ndarray) or frame.ndim not in (2, 3):
            raise EnvError(
                f"render() returned {frame!r:.60}, and a video needs an image. Make the env with "
                'render_mode="rgb_array", as by evaluate(env_config={"render_mode": "rgb_array"}).'
            )
        is_fraction = frame.dtype.kind == "f" and frame.max() <= 1
        self._frames.append((frame * 255 if is_fraction else frame).astype(np.uint8))

    def write(self, env: AnyEnv) -> None:
        rate = (getattr(env, "metadata", None) or {}).get("render_fps") or _FRAMES_A_SECOND
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._file.parent) as scratch:
            partial = Path(scratch, f"video{self._kind}")
            if self._kind == ".gif":
                options = {"plugin": "pillow", "duration": 1000 / rate, "loop": 0}
                importlib.import_module("imageio.v3").imwrite(
                    partial, np.stack(self._frames), **options
                )
            else:
                importlib.import_module("imageio.v2").mimwrite(partial, self._frames, fps=rate)
            partial.replace(self._file)  # so that a failure leaves an earlier video whole
