"""The planner, which decides every synthetic image from labels and image sizes, without decoding images.

Start at `planner.py`. These terms are used throughout:

- deficit: the number of objects that a class still needs. An object is *required* while its class has a
  positive deficit, and *excess* otherwise.
- excluded object: an object that no synthetic image may show any part of.
- eligible object: a source object that a candidate may be built around.
- seed object: the eligible object that one candidate was built around.
- candidate: a proposed canvas, or for tiles a single window, together with the objects that it shows.
- projection: one source object as it appears in one layer.
- penalty: the cost of a candidate's defects. `costs.py` has every formula and weight.
"""
