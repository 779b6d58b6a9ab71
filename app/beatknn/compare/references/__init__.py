"""Well-known scikit-learn methods, run on a dataset's folds so that no leaderboard is empty."""

from beatknn.compare.references.catalogue import REFERENCES, Reference
from beatknn.compare.references.run import ReferenceRun

__all__ = ["REFERENCES", "Reference", "ReferenceRun"]
