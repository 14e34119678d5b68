"""What the benchmarks share."""

import os
import sys
from pathlib import Path

DATA = Path(os.environ.get("UNFOLDR_DATA", Path(__file__).parents[2] / "shared" / "data"))
UNFOLDR = [sys.executable, "-m", "unfoldr"]
