"""Real datasets and files that are read in place from ../shared and never committed."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared, with the real datasets, is not here")
