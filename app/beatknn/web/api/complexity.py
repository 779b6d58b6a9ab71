"""Complexity, and the learning curve."""

from typing import Annotated

from fastapi import APIRouter, Query

from beatknn.services import downloads
from beatknn.services.boards import method_results
from beatknn.services.runs import complexity, learning_curves
from beatknn.services.schemas.complexity import (
    Breakdown,
    ComplexityOptions,
    ComplexityView,
    LearningCurveView,
    MeasureQuery,
    MeasureRanking,
)
from beatknn.web.dependencies import CSV, Call, CsvResponse, Wait

router = APIRouter(tags=["Complexity"])


class ComplexityQuery(ComplexityOptions):
    wait: Wait = 0


@router.get("/datasets/{dataset_id}/complexity")
async def get_complexity(call: Call, dataset_id: str, query: Annotated[ComplexityQuery, Query()]) -> ComplexityView:
    """The measures and what they mean. Asking starts them if nothing has; other options need an account."""
    options = ComplexityOptions(**query.model_dump(exclude={"wait"}))
    return await call.waited(
        lambda: complexity.get_complexity(call.service, call.viewer, dataset_id, options), query.wait
    )


@router.post("/datasets/{dataset_id}/complexity", status_code=202)
def restart_complexity(call: Call, dataset_id: str, options: Annotated[ComplexityOptions, Query()]) -> ComplexityView:
    """Start the measures, or start them again if they failed or were cancelled."""
    return complexity.get_complexity(call.service, call.viewer, dataset_id, options, retry=True)


@router.get("/datasets/{dataset_id}/hardness.csv", **CSV)
def download_hardness(call: Call, dataset_id: str) -> CsvResponse:
    """Each row's hardness, the likely mislabelled first."""
    return CsvResponse(downloads.hardness_csv(call.service, call.viewer, dataset_id))


@router.get("/datasets/{dataset_id}/learning-curve")
async def get_learning_curve(call: Call, dataset_id: str, wait: Wait = 0) -> LearningCurveView:
    """Whether more rows would help tuned k-NN. It is computed after the baseline."""
    return await call.waited(lambda: learning_curves.get_curve(call.service, call.viewer, dataset_id), wait)


@router.post("/datasets/{dataset_id}/learning-curve", status_code=202)
def start_learning_curve(call: Call, dataset_id: str) -> LearningCurveView:
    """Start it, if it did not follow the baseline by itself or has stopped."""
    return learning_curves.start_curve(call.service, call.viewer, dataset_id)


@router.get("/submissions/{submission_id}/breakdown")
def get_breakdown(call: Call, submission_id: str) -> Breakdown:
    """Its gain over k-NN by class, and on safe, borderline and overlapping rows. Descriptive only."""
    return method_results.breakdown(call.service, call.viewer, submission_id)


@router.get("/complexity")
def rank_by_measure(call: Call, query: Annotated[MeasureQuery, Query()]) -> MeasureRanking:
    """Datasets from easiest to hardest by one measure, with a method's gain on each."""
    return method_results.rank_by_measure(call.service, call.viewer, query)
