"""The synthesis methods, which propose candidates to the planner."""
