import threading
import time

import pytest

from synth.core.parallel import map_over_files, map_parallel


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("item_count", [0, 1, 500])
def test_results_are_in_input_order(item_count, workers):
    assert map_parallel(str, range(item_count), workers) == [str(item) for item in range(item_count)]


def test_order_is_preserved_when_a_later_item_finishes_first():
    last_item_ran = threading.Event()

    def wait_for_last_item(item):
        if item == 0:
            assert last_item_ran.wait(timeout=30)
        if item == 2:
            last_item_ran.set()
        return item

    assert map_parallel(wait_for_last_item, range(3), workers=2) == [0, 1, 2]


def test_exception_propagates_and_cancels_pending_items():
    started = []

    def fail_on_first_item(item):
        started.append(item)
        if item == 0:
            raise KeyError("first item")
        time.sleep(0.01)

    with pytest.raises(KeyError, match="first item"):
        map_parallel(fail_on_first_item, range(1000), workers=2, max_batch_size=1)
    assert len(started) < 1000


def test_progress_is_reported_after_each_batch_on_the_calling_thread():
    reports = []

    def record_progress(stage, done, total):
        reports.append((stage, done, total, threading.get_ident()))

    map_parallel(str, range(100), workers=2, progress=record_progress, stage="Testing", max_batch_size=3)
    assert reports == [("Testing", done, 100, threading.get_ident()) for done in (*range(3, 100, 3), 100)]


def test_slow_storage_is_read_in_threads_and_in_order():
    def read_slowly(index):
        time.sleep(0.002)
        return index, threading.get_ident()

    indices, thread_ids = zip(*map_over_files(read_slowly, range(200)), strict=True)
    assert indices == tuple(range(200))
    assert len(set(thread_ids)) > 2


def test_fast_storage_is_read_in_one_thread(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: 0)
    assert map_over_files(lambda _: threading.get_ident(), range(200)) == [threading.get_ident()] * 200
