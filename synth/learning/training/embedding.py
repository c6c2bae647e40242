"""One feature vector for each image, from a detector's backbone."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from ultralytics.nn.tasks import DetectionModel

from synth.core.table import Array
from synth.imaging.codec import read_image
from synth.learning.jobs import EmbedJob
from synth.learning.training.environment import select_device
from synth.learning.training.models import load_model

_SIDE_PIXELS = 320
_BATCH_SIZE = 32


def _read_square_rgb(path: str) -> Array:
    """Return the image at `path` as RGB, resized to a fixed square."""
    # Stretched, not padded: padding would tell images apart by their shape.
    return cv2.resize(read_image(Path(path)), (_SIDE_PIXELS, _SIDE_PIXELS), interpolation=cv2.INTER_AREA)[
        ..., ::-1
    ]


def execute_job(job: EmbedJob) -> dict[str, Any]:
    """Save the job's feature vectors as (images, channels), and return the file's path in the outcome."""
    source, device = load_model(job["model"], None), select_device(job["device"])
    torch.manual_seed(0)
    model = (source.backbone or source.weights or DetectionModel(source.architecture, verbose=False)).to(
        device
    )
    model.eval()
    rows = []
    with torch.inference_mode(), ThreadPoolExecutor(job["core_count"]) as pool:
        for start in range(0, len(job["images"]), _BATCH_SIZE):
            pixels = np.stack(list(pool.map(_read_square_rgb, job["images"][start : start + _BATCH_SIZE])))
            images = torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2) / 255
            if source.backbone:
                features = model(images)[-1].mean((2, 3))
            else:
                features = torch.stack(
                    model.predict(images, embed=[len(source.architecture["backbone"]) - 1])
                )
            rows.append(features.cpu().numpy())
    path = Path(job["directory"], "features.npy")
    np.save(path, np.concatenate(rows) if rows else np.zeros((0, 0), np.float32))
    return {"features": str(path)}
