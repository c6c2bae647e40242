"""The `aerial` recipe as it was published: a plain imgaug loop that reads, augments and writes each copy."""

import cv2
import numpy as np
import oversampling

# imgaug 0.4.0 reads `np.sctypes` on import, which NumPy 2 removed. synth's adapter does the same, but is
# not installed in this environment.
vars(np)["sctypes"] = {
    "float": [np.float16, np.float32, np.float64, np.longdouble],
    "int": [np.int8, np.int16, np.int32, np.int64],
    "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
}

import imgaug.augmenters as iaa  # noqa: E402
from imgaug import BoundingBox, BoundingBoxesOnImage  # noqa: E402

PIPELINE = iaa.Sequential(
    [
        iaa.Affine(
            rotate=(-30, 30),
            scale=(0.8, 1.2),
            translate_percent={"x": (-0.1, 0.1), "y": (-0.1, 0.1)},
            cval=114,
        ),
        iaa.Fliplr(0.5),
        iaa.Flipud(0.5),
        iaa.GaussianBlur(sigma=(0, 1)),
        iaa.AdditiveGaussianNoise(scale=(0, 0.05 * 255), per_channel=True),
    ],
    seed=0,
)

if __name__ == "__main__":
    arguments, labels = oversampling.prepare_run()
    copy_counts = oversampling.plan_copies(
        labels, oversampling.count_objects(labels), arguments.target, arguments.images
    )
    for index, path in enumerate(copy_counts.elements()):
        image = cv2.imread(str(path))
        height, width = image.shape[:2]
        boxes = [
            BoundingBox(
                (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height, class_id
            )
            for class_id, (x, y, w, h) in labels[path]
        ]
        image, augmented = PIPELINE(image=image, bounding_boxes=BoundingBoxesOnImage(boxes, image.shape))
        augmented = augmented.remove_out_of_image_fraction_(
            1 - oversampling.MIN_VISIBILITY
        ).clip_out_of_image_()
        rows = [
            (box.label, (box.center_x / width, box.center_y / height, box.width / width, box.height / height))
            for box in augmented
        ]
        oversampling.write_sample(arguments.out, f"copy_{index}", image, rows)
    print(copy_counts.total())
