"""Recognises an upload that its owner has sent before, so that a script can send it on every run."""

import hashlib
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from beatknn.knn.protocols import NEWEST
from beatknn.services.schemas.datasets import FurtherFiles, UploadOptions
from beatknn.store.tables import Dataset


@dataclass(frozen=True)
class UploadIdentity:
    fingerprint: str
    """Of the files and the options. It is stored with the dataset."""
    synonym: str
    """The fingerprint with the protocol left out if it was given, or the newest given if it was left out."""
    protocol: int

    @classmethod
    def of(cls, content: bytes, further: FurtherFiles, options: UploadOptions) -> "UploadIdentity":
        files = hashlib.sha256(content)
        for name, other in further.given().items():
            files.update(name.encode() + hashlib.sha256(other).digest())

        def fingerprint(protocol: int | None) -> str:
            digest, sent = files.copy(), options.model_copy(update={"protocol": protocol})
            # Defaults are left out, so that an option added later changes no stored fingerprint.
            digest.update(sent.model_dump_json(exclude_defaults=True, exclude={"tune"}).encode())
            return digest.hexdigest()

        other_spelling = None if options.protocol else NEWEST.number
        return cls(fingerprint(options.protocol), fingerprint(other_spelling), options.protocol or NEWEST.number)

    def find(self, session: Session, owner_id: str) -> str | None:
        """The id of the dataset that this upload made before, under whichever protocol was the newest then."""
        exact = Dataset.fingerprint == self.fingerprint
        equivalent = (Dataset.fingerprint == self.synonym) & (Dataset.protocol == self.protocol)
        found = select(Dataset.id).where(Dataset.owner_id == owner_id, exact | equivalent)
        return session.scalar(found.order_by(exact.desc()).limit(1))
