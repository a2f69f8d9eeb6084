"""The calls that rlshim makes to the packages of its extras. `tox -m lowest` has the oldest."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest


def test_released_weights_files_are_read():
    pytest.importorskip("safetensors", reason="not run: it needs the extra `deploy`")
    from rlshim._files import weights_file

    paths = sorted((Path(__file__).parents[1] / "fixtures").glob("*.safetensors"))
    assert paths and all(each.tensors for p in paths for each in weights_file.read(p).values())


@pytest.mark.parametrize(("name", "mark"), [("a.gif", b"GIF"), ("a.mp4", b"ftyp")])
def test_a_video_is_written(name, mark, tmp_path):
    pytest.importorskip("imageio", reason="not run: it needs the extra `video`")
    import numpy as np

    from rlshim._evaluation.video import Video

    video = Video(tmp_path / name)
    for shade in (0, 200):
        video.add_frame(SimpleNamespace(render=lambda s=shade: np.full((16, 16, 3), s, np.uint8)))
    video.write(None)
    assert mark in (tmp_path / name).read_bytes()[:12]


def test_a_tox_that_is_too_old_runs_all_but_ray_environments(tmp_path):
    tox = pytest.importorskip("tox", reason="not run: it needs tox")
    if sys.version_info >= (3, 10):
        pytest.skip(f"not run: tox {tox.__version__} is recent")
    (tmp_path / "tox.ini").write_text(
        "[tox]\nenv_list = plain, ray2.6\n[testenv]\nskip_install = true"
    )
    plain, with_ray = (
        subprocess.run(
            [sys.executable, "-m", "tox", "--workdir", tmp_path / "work", "-e", name],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        for name in ("plain", "ray2.6")
    )
    assert (plain.returncode, "rlshim" in plain.stdout + plain.stderr) == (0, False)
    assert with_ray.returncode and "needs tox 4.42" in with_ray.stdout
