"""From measure values to tables."""
