description: The published recipe for imbalanced aerial data. Wide turns, both flips, blur and noise.
rotation: {range: [-30, 30], p: 1}          # degrees, anticlockwise
scale: {range: [0.8, 1.2], p: 1}
translation: {range: [-0.1, 0.1], p: 1}     # fraction of the image size
horizontal_flip: {p: 0.5}
vertical_flip: {p: 0.5}
blur: {range: [0, 1], p: 1}                 # Gaussian sigma in pixels
noise: {range: [0, 12.75], p: 1, per_channel: true}  # standard deviation in grey levels
