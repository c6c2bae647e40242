"""Types and array functions that every other package shares."""
