from functools import partial
from importlib.util import find_spec

import pytest

import synth
from synth.commands import train
from synth.datasets.sample import write_sample_dataset


@pytest.mark.skipif(not find_spec("ultralytics"), reason="needs the train extra")
def test_training_gets_the_balanced_directory_and_leaves_it_replaceable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(train, "train", partial(train.train, model="yolov8n.yaml", epochs=1, imgsz=32))
    write_sample_dataset(tmp_path / "dataset", 24)
    result = synth.balance("dataset", target=90, train=True)
    assert result.to_dict()["training"]["training"]["train_objects"] == [row.after for row in result.classes]
    assert "best.pt" in str(result)
    synth.balance("dataset", target=91, overwrite=True)
