"""Print the samples per CPU second of Ultralytics' train loader and of synth's, with images cached.

python -m benchmarks.loader_rate DATA_YAML IMGSZ
"""

import json
import sys
import time
from itertools import islice

import numpy as np
import torch
from ultralytics.cfg import get_cfg
from ultralytics.data.build import build_dataloader, build_yolo_dataset
from ultralytics.data.utils import check_det_dataset

from synth.learning.jobs import build_epoch_schedule
from synth.learning.sampling import StepSampler
from synth.learning.training.environment import configure_ultralytics
from synth.learning.training.loader import SlotDataset, StepLoader

BATCH_SIZE, BATCHES_PER_ROUND, ROUND_COUNT = 16, 10, 7


def measure_rate(loader):
    start_time = time.process_time()
    sample_count = sum(len(batch["img"]) for batch in islice(loader, BATCHES_PER_ROUND))
    return sample_count / (time.process_time() - start_time)


def main():
    configure_ultralytics(1)
    torch.set_num_threads(1)
    data, imgsz = check_det_dataset(sys.argv[1]), int(sys.argv[2])
    arguments = get_cfg(
        overrides={"imgsz": imgsz, "cache": "ram", "workers": 0, "plots": False, "augmentations": []}
    )
    peer = build_dataloader(build_yolo_dataset(arguments, data["train"], BATCH_SIZE, data), BATCH_SIZE, 0)
    dataset = SlotDataset(img_path=data["train"], data=data, imgsz=imgsz, hyp=arguments)
    dataset.fill_cache(1)
    schedule, weights = build_epoch_schedule(100, len(dataset), BATCH_SIZE), np.ones(len(dataset))
    loader = StepLoader(dataset, StepSampler(weights, weights, 0, BATCH_SIZE, 0), arguments, schedule)
    rates = np.median([(measure_rate(peer), measure_rate(loader)) for _ in range(ROUND_COUNT)], axis=0)
    print(json.dumps(rates.tolist()))


if __name__ == "__main__":
    main()
