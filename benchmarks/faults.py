"""The fault run: mixed requests through both services, while indexers are killed and their stores damaged.

    python -m benchmarks.faults [--requests 2000] [--streams 32] [--kills 20] [--model M]

harness/faults.py describes the run. The exit status is 1 if a request went wrong or the sampler kept growing.
"""

import argparse
import json
import sys

from harness.faults import fault_run
from harness.services import DISTILGPT2

MOST_GROWTH = 0.05


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--requests", type=int, default=2000, help="at least this many")
    parser.add_argument("--streams", type=int, default=32)
    parser.add_argument("--kills", type=int, default=20, help="rounds of faults")
    parser.add_argument("--model", default=DISTILGPT2)
    args = parser.parse_args()
    report = fault_run(args.requests, args.streams, args.kills, args.model)
    print(json.dumps(report, indent=2))
    return 1 if report["failures"] or report["growth"] >= MOST_GROWTH else 0


if __name__ == "__main__":
    sys.exit(main())
