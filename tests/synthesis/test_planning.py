"""Compares the planner's optimisations with straightforward reference computations."""

import numpy as np
import pytest
import shapely
from shapely.affinity import affine_transform

import synth
from synth.augmentation.recipe import load_recipe
from synth.balancing.config import BalanceConfig
from synth.core.dataset import TRAIN, Dataset, Images, Objects
from synth.synthesis.plan import PASTE, Layers
from synth.synthesis.planning import guillotine, occlusion, packing, solver
from synth.synthesis.planning.candidates import Candidates, find_unlabelled_containers
from synth.synthesis.planning.planner import make_plan
from synth.synthesis.planning.polygons import transform_polygons
from synth.synthesis.planning.sources import SourceIndex
from tests.synthesis.shapes import read_synthetic_entries


def make_random_polygons(rng, count, radius):
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    rings = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.6, 1, (count, 12, 1))
    return shapely.polygons(
        rng.uniform(0, 100, (count, 1, 2)) + rings * rng.uniform(2, radius, (count, 1, 1))
    )


@pytest.mark.parametrize("count", [0, 3000])
def test_transform_polygons_matches_shapely_for_every_geometry_type(count):
    rng = np.random.default_rng(0)
    square, hole = shapely.box(0, 0, 9, 9), shapely.box(2, 2, 4, 4)
    kinds = [
        None,
        shapely.Polygon(),
        square - hole,
        shapely.MultiPolygon([hole]),
        *make_random_polygons(rng, 2, 20),
    ]
    polygons, matrices = rng.choice(np.array(kinds), count), rng.uniform(-2, 2, (count, 2, 3))
    originals = polygons.copy()

    for shape, matrix, transformed in zip(
        originals, matrices, transform_polygons(polygons, matrices), strict=True
    ):
        if shape is None:
            assert transformed is None
        else:
            assert transformed.equals_exact(
                affine_transform(shape, [*matrix[:, :2].flat, *matrix[:, 2]]), 1e-9
            )
    assert polygons.tolist() == originals.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_visible_polygons_match_unoptimized_overlays(seed):
    rng = np.random.default_rng(seed)
    canvas, outline = np.repeat(np.arange(4), 5), make_random_polygons(rng, 20, 45)
    window = (shapely.bounds(outline) + np.array([-3, -3, 3, 3])).clip(0, 100).astype(int)
    outline[::5], window[::5] = None, (0, 0, 100, 100)
    layers = Layers(canvas, canvas, np.zeros((20, 2, 3)), window, outline, np.ones(20))
    layer, shapes = np.repeat(np.arange(20), 30), make_random_polygons(rng, 600, 20)
    shapes[30::150] = outline[1::5]

    actual = occlusion.compute_visible_polygons(layers, layer, shapes)
    for row, shape, visible_part in zip(layer, shapes, actual, strict=True):
        expected = in_window = shape & shapely.box(*window[row])
        expected = expected if outline[row] is None else expected & outline[row]
        expected -= shapely.union_all(outline[row + 1 : row // 5 * 5 + 5])
        assert ((in_window if visible_part is None else visible_part) ^ expected).area < 1e-6
    outcomes = [shapely.is_missing(actual), shapely.is_empty(actual), shapely.area(actual) > 0]
    assert min(map(np.sum, outcomes)) > 10


def test_cutout_on_the_canvas_border_leaves_no_sliver_of_the_object_below():
    outlines = np.array([None, shapely.box(0, 80, 40, 100 - 1e-13)])
    canvas, windows = np.zeros(2, int), np.array([[0, 0, 100, 100], [0, 80, 40, 100]])
    layers = Layers(canvas, canvas, np.zeros((2, 2, 3)), windows, outlines, np.ones(2))
    visible = occlusion.compute_visible_polygons(layers, canvas[:1], np.array([shapely.box(10, 90, 90, 100)]))
    assert shapely.bounds(visible).tolist() == [[40, 90, 90, 100]]


@pytest.mark.parametrize("seed", range(3))
def test_estimated_occlusion_changes_no_label_or_container(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shapes, outline = make_random_polygons(rng, 60, 30), np.append(None, make_random_polygons(rng, 40, 15))
    objects = Objects.from_columns(
        np.zeros(60, int), np.zeros(60, int), shapely.bounds(shapes), polygon=shapes
    )
    dataset = Dataset(
        tmp_path, ("a",), Images.from_columns(["a.jpg"], [(100, 100)], TRAIN), objects, "segment"
    )
    sources = SourceIndex(dataset, load_recipe({}))
    window = np.vstack([(0, 0, 100, 100), shapely.bounds(outline[1:]) + np.array([-3, -3, 3, 3])]).astype(int)
    layers = Layers(
        np.arange(41) // 5, np.zeros(41, int), np.tile(np.eye(2, 3), (41, 1, 1)), window, outline, np.ones(41)
    )
    actual = Candidates.from_layers(sources, np.zeros(9, int), PASTE, layers)

    regions = np.append(shapely.box(*window[0]), outline[1:])
    visible_regions = [
        regions[row] - shapely.union_all(outline[row + 1 : row // 5 * 5 + 5]) for row in range(41)
    ]
    areas = shapely.area(shapely.intersection(np.array(visible_regions)[:, None], shapes))
    fractions = areas / shapely.area(shapes)
    projections, fills_layer = actual.projections, areas > shapely.area(regions)[:, None] / 2
    pairs, exact = (
        np.column_stack([projections.layer, projections.object]),
        fractions[projections.layer, projections.object],
    )
    assert np.array_equal(pairs[projections.labelled], np.argwhere(fractions >= 0.25))
    assert (fills_layer & (fractions < 0.25)).any()
    assert np.array_equal(
        pairs[find_unlabelled_containers(sources, actual)], np.argwhere(fills_layer & (fractions < 0.25))
    )
    assert projections.visible[projections.labelled] == pytest.approx(exact[projections.labelled])
    assert (np.abs(projections.visible - exact) > 0.01).sum() > 10


@pytest.mark.parametrize("seed", range(3))
def test_column_aggregation_meets_quotas_at_near_minimum_cost(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    item = np.repeat(np.arange(6000), rng.integers(1, 3, 6000))
    cls, costs, quotas = rng.integers(0, 3, len(item)), rng.exponential(5, 6000), np.array([900, 1500, 37])
    aggregated = solver.fill_quotas(costs, item, cls, quotas, 1e3, 1e3)
    monkeypatch.setattr(solver, "_MAX_COLUMNS_PER_SIGNATURE", 10**9)
    exact = solver.fill_quotas(costs, item, cls, quotas, 1e3, 1e3)
    assert np.bincount(cls, aggregated[item]) == pytest.approx(quotas)
    assert costs @ exact - 1e-3 <= costs @ aggregated < 1.001 * costs @ exact
    assert ((aggregated > 0) & (aggregated < 1)).sum() <= len(quotas)


def test_approximate_preselection_respects_max_reuse(polygon_dataset, output_directory):
    result = synth.balance(
        polygon_dataset, target={"scarce": 3000}, method="paste", max_reuse=40, out=output_directory
    )
    uses = [
        (label["source"], label["index"])
        for entry in read_synthetic_entries(output_directory)
        for label in entry["objects"]
    ]
    assert max(map(uses.count, set(uses))) == 40
    assert result.classes[1].status == "missed"


@pytest.mark.parametrize(("count", "max_objects"), [(1, 30), (40, 30), (3000, 30), (3000, 4)])
def test_each_rectangle_is_packed_once_without_overlap(count, max_objects):
    rng, size = np.random.default_rng(count), np.array([320, 240])
    max_sizes = np.minimum(rng.lognormal(4.3, 0.6, (count, 2)).astype(int) + 1, size)
    min_sizes, objects = (
        np.ceil(max_sizes * rng.uniform(0.6, 1, (count, 2))).astype(int),
        rng.integers(1, 4, count),
    )
    object_ids = [rng.choice(2000, object_count, replace=False).tolist() for object_count in objects]
    table = guillotine.pack_rectangles(min_sizes, max_sizes, object_ids, size, max_objects)
    placed_ids = [(canvas, id_) for canvas, row in table[:, :2].tolist() for id_ in object_ids[row]]
    assert len(set(placed_ids)) == len(placed_ids)
    canvas, rectangle, corner, extent = table[:, 0], table[:, 1], table[:, 2:4], table[:, 4:]
    assert sorted(rectangle) == list(range(count)) and set(np.diff(canvas, prepend=-1)) <= {0, 1}
    assert (min_sizes[rectangle] <= extent).all() and (extent <= max_sizes[rectangle]).all()
    assert (corner >= 0).all() and (corner + extent <= size).all()
    assert np.bincount(canvas, objects[rectangle]).max() <= max_objects
    covered = np.zeros((canvas[-1] + 1, *size), bool)
    for canvas_index, _, x, y, width, height in table:
        covered[canvas_index, x : x + width, y : y + height] = True
    assert covered.sum() == extent.prod(axis=1).sum()
    assert (count, max_objects) != (3000, 30) or covered.mean() > 0.93


def plan_tiles(dataset, workers):
    deficit, sources = np.array([40, 150, 90]), dataset.images.split == TRAIN
    config = BalanceConfig(method="tiles", recipe="aerial")
    return make_plan(dataset, deficit, sources, np.ones(len(dataset.objects), bool), config, workers=workers)


@pytest.mark.parametrize("method", ["auto", "tiles", "image", "duplicate", "paste"])
def test_no_layer_shows_an_excluded_object(polygon_dataset, method):
    objects = polygon_dataset.objects
    is_excluded = (objects.image % 2 == 0) & np.isin(objects.index, [0, 3])
    is_train = polygon_dataset.images.split == TRAIN
    config = BalanceConfig(method=method)
    result = make_plan(polygon_dataset, np.array([0, 60, 0]), is_train, ~is_excluded, config)

    layers = result.plan.layers
    assert (objects.cls[result.labelled.object] == 1).sum() >= 60
    for source, matrix, window, outline in zip(
        layers.source, layers.matrix, layers.window, layers.outline, strict=True
    ):
        for polygon in objects.polygon[is_excluded & (objects.image == source)]:
            transformed = affine_transform(polygon, [*matrix[:, :2].flat, *matrix[:, 2]])
            assert (transformed & (outline or shapely.box(*window))).area < 1e-6


def test_chunked_packing_keeps_every_label(box_dataset, monkeypatch):
    unchunked = plan_tiles(box_dataset, 1)
    monkeypatch.setattr(packing, "_MIN_CHUNK_SIZE", len(unchunked.plan.layers) // 3)
    serial, parallel = plan_tiles(box_dataset, 1), plan_tiles(box_dataset, 3)
    assert np.array_equal(serial.plan.layers.window, parallel.plan.layers.window)
    assert not np.array_equal(serial.plan.layers.canvas, unchunked.plan.layers.canvas)
    assert sorted(serial.labelled.object) == sorted(unchunked.labelled.object)
