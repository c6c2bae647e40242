"""The rows of the speed tables: synth's command, the peers that do the same job, and the required speedup."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Peer:
    """A script that does a row's job with another library."""

    title: str
    environment: str
    script: str
    same_image_count: bool = False  # Write as many images as synth; otherwise reach the same target.
    max_images: int | None = None  # Time this many images, and extrapolate.
    min_speedup: float | None = None  # Required even when synth is close to the floor.


@dataclass(frozen=True)
class Row:
    """One synth command to time, through the command line or, with `api`, through Python."""

    name: str
    dataset: str | None
    command: str
    settings: dict = field(default_factory=dict)
    peers: tuple[Peer, ...] = ()
    api: bool = False


def make_albumentations_peer(**options):
    """Return the tuned Albumentations script as a peer."""
    return Peer("Albumentations", "albumentations", "albumentations_pool.py", **options)


def make_imgaug_peer(max_images):
    """Return the imgaug loop as a peer that is timed on at most `max_images`."""
    return Peer(
        "imgaug", "imgaug", "imgaug_loop.py", same_image_count=True, max_images=max_images, min_speedup=10
    )


def make_balance_row(name, dataset, target, method="auto", peers=(), api=False, **settings):
    """Return a row that runs `balance`, by default with the `aerial` recipe."""
    settings = {"target": target, "method": method, "recipe": "aerial"} | settings
    return Row(name, dataset, "balance", settings, peers, api)


SAME_IMAGES = (make_albumentations_peer(same_image_count=True),)
SAME_IMAGES_3X = make_albumentations_peer(same_image_count=True, min_speedup=3)
SAME_TARGET = (make_albumentations_peer(min_speedup=4),)
SUPERVISION = Peer("supervision", "supervision", "supervision_convert.py")
DATUMARO = Peer("Datumaro", "datumaro", "datumaro_convert.py")
ULTRALYTICS = Peer("Ultralytics", "ultralytics", "ultralytics_scan.py")
COCO = {"format": "coco"}

TABLES = {
    "Whole images": [
        make_balance_row("image-bccd", "bccd", 5600, "image", (SAME_IMAGES_3X, make_imgaug_peer(600))),
        make_balance_row(
            "image-football", "football", 5100, "image", (SAME_IMAGES_3X, make_imgaug_peer(100))
        ),
    ],
    "Reaching a target": [
        make_balance_row("target-bccd", "bccd", 2500, peers=SAME_TARGET),
        make_balance_row("target-aquarium", "aquarium", 2500, peers=SAME_TARGET),
        make_balance_row("target-aquarium-tiles", "aquarium", 2500, "tiles", SAME_TARGET),
        make_balance_row("target-football", "football", 2500, peers=SAME_TARGET),
    ],
    "Other methods and inputs": [
        make_balance_row("small-job", "bccd", 400, "image", SAME_IMAGES),
        make_balance_row("api", "chess", 2500, api=True, peers=(make_albumentations_peer(),)),
        make_balance_row("default-recipe", "ingredients", 2500, recipe="default"),
        make_balance_row("duplicate", "aquarium", 2500, "duplicate"),
        make_balance_row("polygons-image", "facade", 1000, "image", SAME_IMAGES),
        make_balance_row("polygons-auto", "facade", 2500),
        make_balance_row("polygons-paste", "facade", 1000, "paste"),
        make_balance_row("outlines-image", "outlines", 400, "image", SAME_IMAGES),
        make_balance_row("outlines-paste", "outlines", 1000, "paste"),
        make_balance_row("png", "png", 600, "image", SAME_IMAGES),
        make_balance_row("photos-image", "photos", 100, "image", SAME_IMAGES),
        make_balance_row("photos-tiles", "photos", 300, "tiles"),
        make_balance_row("photos-max-size", "photos", 400, "image", SAME_IMAGES, max_size=1280),
        make_balance_row("thumbnails", "thumbnails", 3000, "image", SAME_IMAGES),
    ],
    "Ten times the output": [
        make_balance_row("adds-once", "aquarium", "2x"),
        make_balance_row("adds-ten-times", "aquarium", "11x"),
        make_balance_row("tiles-once", "bccd", "4x", "tiles"),
        make_balance_row("tiles-ten-times", "bccd", "31x", "tiles"),
    ],
    "Other commands": [
        Row("help", None, "--help"),
        Row("recipes", None, "recipes"),
        Row("demo", None, "demo"),
        Row("validate", "aquarium", "validate", peers=(ULTRALYTICS,)),
        Row("validate-thumbnails", "thumbnails", "validate", peers=(ULTRALYTICS,)),
        Row("inspect", "aquarium", "inspect"),
        Row("inspect-thumbnails", "thumbnails", "inspect", api=True),
        make_balance_row("dry-run", "facade", 2500, dry_run=True),
        Row("preview", "aquarium", "preview", {"target": "max"}),
        Row("preview-photos", "photos", "preview", {"target": "max"}),
        Row("convert", "aquarium", "convert", COCO, (SUPERVISION, DATUMARO)),
        Row("convert-outlines", "outlines", "convert", COCO, (SUPERVISION,), api=True),
        Row("convert-thumbnails", "thumbnails", "convert", COCO, (SUPERVISION,)),
        Row("reduce", "aquarium", "reduce"),
        Row("reduce-photos", "photos", "reduce"),
    ],
}
