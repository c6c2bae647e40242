description: Slides and cells. Any direction is up, size carries meaning, focus and lamp vary.
rotation: {range: [-180, 180], p: 1}        # degrees, anticlockwise
scale: {range: [0.95, 1.05], p: 1}
translation: {range: [-0.05, 0.05], p: 1}   # fraction of the image size
horizontal_flip: {p: 0.5}
vertical_flip: {p: 0.5}
blur: {range: [0.3, 1.2], p: 0.2}           # Gaussian sigma in pixels
noise: {range: [1, 5], p: 0.2}              # standard deviation in grey levels
brightness: {range: [-0.08, 0.08], p: 0.5}  # fraction of the 8-bit range
contrast: {range: [0.9, 1.1], p: 0.5}
box_shape: ellipse                          # cells are round, so their boxes don't grow when rotated
