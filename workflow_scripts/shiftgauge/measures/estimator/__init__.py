"""The default error estimate. docs/estimate.md explains it; `pipeline` puts the parts together."""
