description: Scanned pages and screens. Never mirrored, barely turned, with a scanner's faults.
rotation: {range: [-2, 2], p: 0.5}          # degrees, anticlockwise
scale: {range: [0.9, 1.1], p: 1}
translation: {range: [-0.03, 0.03], p: 1}   # fraction of the image size
blur: {range: [0.3, 0.7], p: 0.2}           # Gaussian sigma in pixels
noise: {range: [2, 8], p: 0.3, per_channel: false}  # standard deviation in grey levels
brightness: {range: [-0.1, 0.05], p: 0.5}   # fraction of the 8-bit range
contrast: {range: [0.8, 1.1], p: 0.5}
box_shape: corners                          # tables and paragraphs fill their boxes
