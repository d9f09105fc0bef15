"""What each stage does. `workflow.stages` calls these."""
