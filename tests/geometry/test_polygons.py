import numpy as np
import shapely

from synth.geometry import polygons


def test_geometry_order_is_preserved_across_batches(monkeypatch):
    monkeypatch.setattr(polygons, "_VERTICES_PER_BATCH", 12)
    geometries = shapely.box(0, 0, 1, np.arange(1, 41))
    geometries[::7] = None
    assert np.array_equal(
        polygons.map_geometries(shapely.area, geometries), shapely.area(geometries), equal_nan=True
    )
    assert polygons.map_geometries(shapely.is_valid, geometries[:0]).dtype == bool


def test_a_tangled_outline_is_repaired_to_its_silhouette():
    points = np.random.default_rng(0).uniform(100, 500, (5000, 2))
    repaired = polygons.make_valid_polygons(shapely.Polygon(points))
    # An exact repair would compute about three million crossings.
    assert repaired.is_valid and shapely.get_num_coordinates(repaired) < 5000
    assert (repaired ^ shapely.MultiPoint(points).convex_hull).area < 0.05 * 400**2


def test_a_long_outline_with_one_crossing_is_repaired_exactly():
    bow_tie = shapely.segmentize(shapely.LineString([(0, 0), (90, 90), (90, 0), (0, 90), (0, 0)]), 0.13)
    assert abs(polygons.make_valid_polygons(shapely.Polygon(bow_tie.coords)).area - 90**2 / 2) < 1e-6
