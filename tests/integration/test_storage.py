"""Saving to URIs, and saving under stress."""

import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rlshim
from rlshim import Actor, metrics
from rlshim._files import places
from rlshim._files import unpickling as inert
from rlshim.errors import CheckpointError
from tests.support import native
from tests.support.configs import built, tiny
from tests.support.envs import Walk, point

pytestmark = pytest.mark.usefixtures("local_ray")


@pytest.fixture
def algo():
    with built(tiny(Walk, native.STACKS[-1])) as made:
        yield made


def test_no_uri_is_taken_for_a_local_path(algo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Path(rlshim.save(algo, (tmp_path / "a b").as_uri())).parent == tmp_path / "a b"
    rlshim.restore(algo, (tmp_path / "a b").as_uri())
    for uri in ("nowhere://bucket/run", Path("nowhere://bucket/run")):
        for write in (rlshim.save, rlshim.export_weights):
            with pytest.raises(
                CheckpointError, match="nowhere://bucket/run cannot be reached|needs pyarrow"
            ):
                write(algo, uri)
    assert [path.name for path in tmp_path.iterdir()] == ["a b"]


@pytest.fixture
def bucket(monkeypatch):
    """The URI of a folder on an S3 server of the test's own."""
    server = pytest.importorskip("moto.server", reason="not run: it needs moto")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    running = server.ThreadedMotoServer("127.0.0.1", port, verbose=False)
    running.start()
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    query = f"?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1&allow_bucket_creation=true"
    places.place_of(f"s3://runs{query}").system.create_dir("runs")
    yield lambda name: f"s3://runs/{name}{query}"
    running.stop()


def test_s3_keeps_checkpoints_and_weights_and_hides_a_broken_upload(algo, bucket, monkeypatch):
    algo.train()
    assert rlshim.save(algo, bucket("walk")) == bucket("walk/checkpoint_000001")
    algo.train()
    write = places.Remote.write

    def write_small_files_only(place, data):
        if len(data) > 999:
            raise ConnectionResetError
        write(place, data)

    with monkeypatch.context() as broken, pytest.raises(CheckpointError, match="is whole"):
        broken.setattr(places.Remote, "write", write_small_files_only)
        rlshim.save(algo, bucket("walk"))
    with pytest.raises(CheckpointError, match="not finished"):
        rlshim.restore(algo, bucket("walk/checkpoint_000002"))
    with native.stopping(rlshim.from_checkpoint(bucket("walk"))) as again:
        assert metrics(again.train()).env_steps_lifetime == 40
    assert rlshim.save(algo, bucket("walk")) == bucket("walk/checkpoint_000002")
    assert not any("uploading" in file for file in places.place_of(bucket("walk")).files())
    file = rlshim.export_weights(bucket("walk"), bucket("weights.gz"))
    rlshim.import_weights(algo, file)
    assert Actor.load(file).act(point(1)) == Actor(algo).act(point(1))


def test_an_upload_under_way_on_another_machine_is_left_alone(algo, bucket):
    theirs = places.place_of(bucket("far/checkpoint_000000/rlshim_uploading-elsewhere-1"))
    theirs.write(b"")
    assert rlshim.save(algo, bucket("far")) == bucket("far/checkpoint_000001")
    assert theirs.is_file()


def test_a_uris_host_is_never_dropped(algo, tmp_path):
    with pytest.raises(CheckpointError, match="names a host"):
        rlshim.save(algo, f"file://runs{tmp_path}")
    assert Path(rlshim.save(algo, f"file://localhost{tmp_path}")).parent == tmp_path


@pytest.mark.parametrize("odd", ["", "/", "@", "?", "#", " ", ":", "%", "\n", "?x=/@"])
@pytest.mark.parametrize("form", ["nowhere://id:{}@bucket/run", "nowhere://bucket/run?token={}"])
def test_no_message_repeats_a_secret(odd, form):
    uri = form.format(f"hunter{odd}twentytwo")
    with pytest.raises(CheckpointError) as failure:
        Actor.load(uri)
    said = "".join(traceback.format_exception(failure.type, failure.value, None))
    assert "hunter" not in said and "twentytwo" not in said


def test_a_secret_with_a_slash_works_as_it_is_pasted(algo, bucket):
    uri = bucket("slash").replace("s3://", "s3://dummy:se/cr+et@")
    rlshim.restore(algo, rlshim.save(algo, uri))
    assert places.place_of(bucket("slash")).files()


def test_two_savers_that_want_one_number_both_succeed(algo, tmp_path, monkeypatch):
    barrier, rename = threading.Barrier(2), Path.rename

    def together(path, target):
        if target.name == "checkpoint_000000":
            barrier.wait(60)
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", together)
    with built(tiny(Walk, native.STACKS[-1])) as other, ThreadPoolExecutor() as pool:
        paths = set(pool.map(lambda each: rlshim.save(each, tmp_path), (algo, other)))
    assert paths == set(map(str, tmp_path.iterdir()))
    assert len(paths) == 2


WRITER = """
import pathlib, sys, time
from rlshim._files.places import scratch_in
with scratch_in(pathlib.Path(sys.argv[1])) as scratch:
    print(scratch, flush=True)
    time.sleep(600)
"""


def test_what_a_killed_save_leaves_is_cleared_but_not_while_its_writer_lives(algo, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE, text=True
    ) as writer:
        try:
            scratch = Path(writer.stdout.readline().strip())
            rlshim.save(algo, tmp_path)
            assert scratch.parent == tmp_path and scratch.is_dir()
        finally:
            writer.kill()
    rlshim.save(algo, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "checkpoint_000000",
        "checkpoint_000001",
    ]


def test_a_weights_file_may_have_any_name_and_no_memory_is_no_damage(algo, tmp_path, monkeypatch):
    for name in ("module_state.pt", "algorithm_state.pkl", "x" * 250):
        rlshim.import_weights(algo, rlshim.export_weights(algo, tmp_path / "files" / name))
    path = rlshim.save(algo, tmp_path)
    monkeypatch.setattr(inert, "loads", lambda data: bytearray(2**62))
    with pytest.raises(MemoryError):
        rlshim.import_weights(algo, path)
