"""A summary as text for a terminal."""

from collections.abc import Mapping
from typing import Any

from beatknn.complexity.measures.registry import MEASURES, Measure
from beatknn.complexity.summary.explanation import explain

_FAMILIES = {"sanchez2007": "Sánchez et al. 2007", "lorena2019": "Lorena et al. 2019"}


def describe(summary: Mapping[str, Any]) -> list[str]:
    """The explanation, every measure, then the other findings. The text quotes the user's own names unescaped."""
    lines = explain(summary)
    footnotes: dict[str, int] = {}
    for family, title in _FAMILIES.items():
        lines += ["", title]
        for measure in (measure for measure in MEASURES.values() if measure.family == family):
            remark = summary["reasons"].get(measure.name) or summary["sampled"].get(measure.name, {}).get("text")
            mark = f" [{footnotes.setdefault(remark, len(footnotes) + 1)}]" if remark else ""
            lines += _measure_lines(measure, summary[family][measure.key], mark)
    findings = [finding["text"] for finding in summary["findings"].values() if finding]
    lines += ["", *(f"[{number}] {remark}" for remark, number in footnotes.items())]
    return lines + [text for text in (*findings, *summary["notes"]) if text not in lines]


def _measure_lines(measure: Measure, value: Any, mark: str) -> list[str]:
    about = f"{measure.title}; {measure.harder} is harder"
    if isinstance(value, dict):
        counts = [f"  {'':8}{count:>10,}  in class {label}" for label, count in value.items()]
        return [f"  {measure.key:8}{sum(value.values()):>10,}  {about}", *counts]
    return [f"  {measure.key:8}{'none' if value is None else f'{value:.4g}':>10}  {about}{mark}"]
