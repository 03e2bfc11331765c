"""`hedgerow demo`: writes a page on the iris data."""

import argparse

from hedgerow.report._demo import write_demo


def run_command(options: argparse.Namespace) -> None:
    """Write the demo page to the output that `options` name."""
    accuracy = write_demo(options.output)
    print(f"A tree of depth 3 classifies {accuracy:.0%} of 50 held-out irises correctly.")
    print(f"Wrote {options.output}. Open it in a browser.")
