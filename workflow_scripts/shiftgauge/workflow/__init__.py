"""What Snakemake runs: the config, the plan and the jobs."""
