description: Upright photographs. Small turns, a mirror, and now and then a light change of pixels.
rotation: {range: [-10, 10], p: 1}          # degrees, anticlockwise
scale: {range: [0.8, 1.2], p: 1}
translation: {range: [-0.1, 0.1], p: 1}     # fraction of the image size
horizontal_flip: {p: 0.5}
blur: {range: [0.3, 0.8], p: 0.1}           # Gaussian sigma in pixels
noise: {range: [2, 6], p: 0.1}              # standard deviation in grey levels
brightness: {range: [-0.08, 0.08], p: 0.2}  # fraction of the 8-bit range
