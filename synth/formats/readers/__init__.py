"""Read the label formats that synth does not write. Each reader only yields `records.ImageRecord`s."""
