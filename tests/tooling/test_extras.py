"""The calls that rlshim makes to the packages of its extras. `tox -m lowest` has the oldest."""

from pathlib import Path
from types import SimpleNamespace

import pytest


def test_released_weights_files_are_read():
    pytest.importorskip("safetensors", reason="not run: it needs the extra `deploy`")
    from rlshim._checkpoints import weights_file

    paths = sorted((Path(__file__).parents[1] / "fixtures").glob("*.safetensors"))
    assert paths and all(each.tensors for p in paths for each in weights_file.read(p).values())


@pytest.mark.parametrize(("name", "mark"), [("a.gif", b"GIF"), ("a.mp4", b"ftyp")])
def test_a_video_is_written(name, mark, tmp_path):
    pytest.importorskip("imageio", reason="not run: it needs the extra `video`")
    import numpy as np

    from rlshim._inference.evaluation import Video

    video = Video(tmp_path / name)
    for shade in (0, 200):
        video.add_frame(SimpleNamespace(render=lambda s=shade: np.full((16, 16, 3), s, np.uint8)))
    video.write(None)
    assert mark in (tmp_path / name).read_bytes()[:12]
