"""One file per family of measures, found by `shiftgauge.measures.registry`."""
