"""Renders HTML reports and contact sheets."""
