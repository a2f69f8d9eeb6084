"""Installs the packages whose own requirements no resolver accepts beside Ray's."""

import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def recsim():
    pip("install", "--no-deps", "recsim==0.2.4", "dopamine-rl==4.0.5", "gym==0.15.3")
    pip("install", "--no-deps", "pyglet==1.3.2", "future", "cloudpickle==1.2.2")


def nmmo():
    pip("install", "--no-use-pep517", "--no-deps", "vec-noise==1.1.4")
    pip("install", "--no-deps", "nmmo==1.6.0.7")
    pip(
        "install",
        "ordered-set",
        "sortedcontainers",
        "tqdm",
        "openskill==0.2.0a0",
        "imageio",
        "fire",
    )


def meltingpot():
    """Unpacks the sdist without building it, because the build downloads assets."""
    from pip._internal.commands import create_command

    site = Path(sysconfig.get_paths()["purelib"])
    if (site / "meltingpot.pth").exists():
        return
    command = create_command("download")
    options, _ = command.parse_args(["--no-binary", ":all:"])
    with command.main_context():
        session = command.get_default_session(options)
        link = command._build_package_finder(options, session).find_all_candidates("dm-meltingpot")
        url = next(c.link.url for c in link if str(c.version) == "2.4.1")
        with tempfile.TemporaryDirectory() as scratch:
            archive = Path(scratch, "sdist.tar.gz")
            archive.write_bytes(session.get(url).content)
            with tarfile.open(archive) as sdist:
                sdist.extractall(site, filter="data")
                (site / "meltingpot.pth").write_text(sdist.getnames()[0].partition("/")[0])


if __name__ == "__main__":
    {f.__name__: f for f in (recsim, nmmo, meltingpot)}[sys.argv[1].partition("-")[0]]()
