"""Prints the project's dependencies and those of some extras, one to a line, for the Makefile.

    python -m harness.requirements EXTRA...

pip would compile the kernels before it read these. With the list, it can install them meanwhile.
"""

import sys
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][extra] for extra in sys.argv[1:]]
    print(*project["dependencies"], *[line for extra in extras for line in extra], sep="\n")
