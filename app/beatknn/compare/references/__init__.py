"""Well-known methods that the service runs on every dataset's folds, as rivals for k-NN and for users' methods."""

from beatknn.compare.references.catalogue import REFERENCES, Reference, installed_references
from beatknn.compare.references.run import ReferenceResult, ReferenceRun

__all__ = ["REFERENCES", "Reference", "ReferenceResult", "ReferenceRun", "installed_references"]
