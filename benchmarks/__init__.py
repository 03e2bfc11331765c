"""Benchmarks of hedgerow against peer libraries. Run `python -m benchmarks --help`."""
