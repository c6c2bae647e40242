from synth.cli import execution


def test_logged_progress_shows_the_time_remaining(monkeypatch, capsys):
    times = iter([0, 0, 60, 61])
    monkeypatch.setattr(execution.time, "monotonic", lambda: next(times, 61))
    log_progress = execution._ProgressLogger()
    for done in (0, 5, 100, 1000):
        log_progress("Training", done, 1000)
    lines = ["Training: 0/1000", "Training: 100/1000, about 9 min left", "Training: 1000/1000"]
    assert capsys.readouterr().err.splitlines() == lines
