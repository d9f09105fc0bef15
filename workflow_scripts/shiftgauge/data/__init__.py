"""Datasets: finding, fetching, decoding and splitting them."""
