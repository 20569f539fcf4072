"""Have an installed release write the run folders that later releases are tested against.

python -m tools.release_fixtures /path/to/its/bin/aimo tests/fixtures/releases/COMMIT
"""

import argparse
import os
from pathlib import Path

from testkit.released_runs import write_later_runs, write_runs

# PYTHONPATH could put this checkout in the release's place.
_LEFT_OUT = ("PYTHONPATH", "_API_KEY", "_BASE_URL", "AIMO_MODEL")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aimo", type=Path, help="the release's own command")
    parser.add_argument("folder", type=Path, help="a new folder for what it writes")
    options = parser.parse_args()
    env = {name: value for name, value in os.environ.items() if not name.endswith(_LEFT_OUT)}
    options.folder.mkdir(parents=True)
    for write in (write_runs, write_later_runs):
        write(options.aimo.absolute(), env, options.folder.absolute())


if __name__ == "__main__":
    main()
