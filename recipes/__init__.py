"""The built-in recipes, installed as the package `synth_recipes`."""
