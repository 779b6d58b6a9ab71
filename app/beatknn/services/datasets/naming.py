"""The name of the dataset that a thing belongs to, for naming downloads."""

from sqlalchemy import select

from beatknn.services.access import Viewer, visible
from beatknn.services.context import Service
from beatknn.store.tables import Dataset, Method, Run, Submission


def names_of(service: Service, viewer: Viewer, ids: dict[str, str]) -> list[str]:
    """`ids` are a route's. A submission's method follows its dataset. Empty unless the viewer may see the dataset."""
    names = select(Dataset.name).where(visible(viewer))
    if "submission_id" in ids:
        of_submission = (
            names.join(Submission, Submission.dataset_id == Dataset.id)
            .join(Method, Method.id == Submission.method_id)
            .add_columns(Method.name)
        )
        query = of_submission.where(Submission.id == ids["submission_id"])
    elif "run_id" in ids:
        query = names.join(Run, Run.dataset_id == Dataset.id).where(Run.id == ids["run_id"])
    elif "dataset_id" in ids:
        query = names.where(Dataset.id == ids["dataset_id"])
    else:
        return []
    with service.db.read() as session:
        return list(session.execute(query).first() or ())
