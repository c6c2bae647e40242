import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import synth
from synth.output import checksums, staging
from tests.checks.builders import (
    make_label_rows,
    make_smooth_image,
    read_directory_contents,
    write_labelled_image,
    write_yolo_dataset,
)

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and /dev/full")


@pytest.fixture
def out(tmp_path):
    write_output(tmp_path / "work" / "out", b"old")
    return tmp_path / "work" / "out"


@pytest.fixture(params=["exchange", "two renames"])
def swap_method(request, monkeypatch):
    if request.param == "two renames":
        monkeypatch.setattr(staging, "_exchange_directories", lambda *_: False)


def write_output(out, content, overwrite=True, before_swap=lambda directory: None, file_count=2):
    with staging.stage_output(out, None, overwrite) as directory:
        (directory / "images").mkdir()
        for number in range(file_count):
            (directory / f"images/{number}.jpg").write_bytes(content)
        before_swap(directory)


def has_images(out, content, file_count=2):
    return [path.read_bytes() for path in out.glob("images/*.jpg")] == [content] * file_count


def has_no_siblings(out):
    return list(out.parent.iterdir()) == [out]


def test_overwrite_is_required_and_leaves_no_temporary_files(out, swap_method):
    with pytest.raises(synth.OutputError, match="--overwrite"):
        write_output(out, b"new", overwrite=False)
    assert has_images(out, b"old")
    write_output(out, b"new")
    assert has_images(out, b"new") and has_no_siblings(out)


def test_symlink_to_an_empty_directory_is_followed(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    write_output(tmp_path / "link", b"new", overwrite=False)
    assert (tmp_path / "link").is_symlink() and has_images(tmp_path / "real", b"new")


@pytest.mark.parametrize(("name", "message"), [("", "did not make it"), ("summary.json", "is a file")])
def test_foreign_path_is_never_replaced(tmp_path, name, message):
    (tmp_path / "summary.json").write_text("{}")
    with pytest.raises(synth.OutputError, match=message):
        write_output(tmp_path / name, b"new")
    assert read_directory_contents(tmp_path) == {"summary.json": b"{}"}


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("name", ["images/0.jpg", "notes.txt", "images/weights.npy"])
def test_edited_or_added_files_are_never_replaced(out, name, copied):
    (out / name).write_bytes(b"user")
    os.utime(out / name, (1, 1))
    if copied:
        out = shutil.copytree(out, out.with_name("copy"), copy_function=shutil.copyfile)
    with pytest.raises(synth.OutputError, match=f"made it: {name}\\."):
        write_output(out, b"new")
    assert (out / name).read_bytes() == b"user"


def test_file_added_during_the_run_is_not_replaced(out):
    with pytest.raises(synth.OutputError, match="late"):
        write_output(out, b"new", before_swap=lambda directory: (out / "late").touch())
    assert has_images(out, b"old") and has_no_siblings(out)


def test_copied_output_is_unchanged_and_moved_output_is_not_rehashed(out, monkeypatch):
    copy = shutil.copytree(out, out.with_name("copy"), copy_function=shutil.copyfile)
    os.utime(copy / "images/0.jpg", (1, 1))
    assert checksums.find_changed_files(copy) == []
    monkeypatch.setattr(checksums, "compute_checksum", lambda path: pytest.fail(f"{path} was read"))
    assert checksums.find_changed_files(out.rename(out.with_name("moved"))) == []


def test_trainer_caches_and_system_files_are_ignored(out):
    write_output(out, b"\xff\xd8pixels\xff\xd9trailer")
    for name in ("train.cache", "images/0.npy", "images/.DS_Store", "images/1.jpg"):
        (out / name).write_bytes(b"x")
    write_output(out, b"new")
    assert has_images(out, b"new")


def test_the_dataset_being_read_is_never_replaced(tmp_path, monkeypatch):
    out = synth.convert(write_yolo_dataset(tmp_path / "data", train=3, val=1), out=tmp_path / "out").out
    before = read_directory_contents(out)
    (tmp_path / "pointer").mkdir()
    (tmp_path / "pointer/data.yaml").write_text(
        "train: ../out/images/train\nval: ../out/images/val\nnames: [a, b]"
    )
    (tmp_path / "link").symlink_to(out)
    for source in (out, out / "data.yaml", tmp_path / "link", tmp_path / "pointer"):
        for command in (synth.convert, synth.balance, synth.reduce):
            with pytest.raises(synth.OutputError, match="being read"):
                command(source, out=out, overwrite=True)
    monkeypatch.chdir(out / "images")
    with pytest.raises(synth.OutputError, match="current directory"):
        synth.convert(tmp_path / "data", out=out, overwrite=True)
    assert read_directory_contents(out) == before


def test_the_source_is_unchanged_by_output_inside_it(tmp_path, monkeypatch):
    monkeypatch.chdir(write_yolo_dataset(tmp_path, unsplit=20))
    write_labelled_image(
        tmp_path, "", "overhang.jpg", make_smooth_image(50), [(1, 0.9, 0.5, 0.4, 0.2), *make_label_rows(50)]
    )
    before = read_directory_contents(tmp_path)
    first, second = synth.balance(target={"b": 20}), synth.balance(target={"b": 20}, overwrite=True)
    assert first.original_images == second.original_images and sum(first.original_images.values()) == 21
    for path in Path("balanced").rglob("*.*"):
        path.write_bytes(b"would reach the source through a link")
    assert {
        name: data
        for name, data in read_directory_contents(tmp_path).items()
        if not name.startswith("balanced/")
    } == before


def test_oversized_output_is_rejected_before_writing(out):
    for required_bytes, message in ((shutil.disk_usage(out).total, "free|limit"), (10**15, "limit")):
        with (
            pytest.raises(synth.OutputError, match=message),
            staging.stage_output(out, None, True, required_bytes),
        ):
            pytest.fail("the staging block ran")
    assert has_images(out, b"old") and has_no_siblings(out)


@linux_only
def test_full_disk_preserves_the_previous_output(out):
    with pytest.raises(synth.OutputError, match="disk is full"):
        write_output(out, b"new", before_swap=lambda directory: Path("/dev/full").write_bytes(b"x"))
    assert has_images(out, b"old") and has_no_siblings(out)


def test_concurrent_run_is_rejected_and_the_first_finishes(out):
    def start_second_run(directory):
        for _ in range(2):
            with pytest.raises(synth.OutputError, match="another run"):
                write_output(out, b"second")

    write_output(out, b"first", before_swap=start_second_run)
    assert has_images(out, b"first") and has_no_siblings(out)


@linux_only
@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_signal_prints_a_message_and_preserves_the_previous_output(tmp_path, interrupt):
    data = write_yolo_dataset(tmp_path / "data", train=3, val=1)
    out = synth.convert(data, out=tmp_path / "work/out").out
    before = read_directory_contents(out)
    script = (
        "import signal; from synth.cli.main import main; from synth.output import writer as output;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"output.copy_images = lambda *_: signal.raise_signal({interrupt.value}); main()"
    )
    command = [sys.executable, "-c", script, "convert", data, "--out", out, "--overwrite"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 1 and "interrupted" in run.stderr and "Traceback" not in run.stderr
    assert read_directory_contents(out) == before and has_no_siblings(out)


def start_process(function):
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    return process


@linux_only
def test_next_run_rolls_back_an_interrupted_swap(out):
    def kill_between_renames():
        rename = Path.rename
        staging._exchange_directories = lambda *_: False
        Path.rename = lambda path, to: (rename(path, to), os.kill(os.getpid(), signal.SIGKILL))
        write_output(out, b"new")

    start_process(kill_between_renames).join()
    assert not out.exists()
    staging.check_destination(out, None, True)
    assert has_images(out, b"old") and has_no_siblings(out)


@linux_only
def test_output_is_complete_after_a_kill_at_a_random_time(out, swap_method):
    def write_repeatedly():
        while True:
            write_output(out, b"new", file_count=30)
            write_output(out, b"old", file_count=30)

    rng = random.Random(0)
    for _ in range(20):
        write_output(out, b"old", file_count=30)
        assert has_no_siblings(out)
        process = start_process(write_repeatedly)
        time.sleep(rng.uniform(0.01, 0.06))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        staging.check_destination(out, None, True)
        assert has_images(out, b"old", 30) or has_images(out, b"new", 30)
