"""The words and colours that charts and pages share. It imports no matplotlib."""

import re

from beatknn.metrics import METRICS, MetricName


def metric_name(metric: MetricName) -> str:
    return METRICS[metric].label


_DARK = {
    b"#ffffff": b"#171c24",  # paper
    b"#1f2933": b"#e3e8ef",  # ink
    b"#222222": b"#e3e8ef",
    b"#e4e7eb": b"#2b3340",  # grid lines
    b"#0072b2": b"#4aa3e0",
    b"#8c6d31": b"#b99a5b",
}
_PAINT = re.compile(rb"((?:fill|stroke): )(#[0-9a-f]{6})")


def darken(svg: bytes) -> bytes:
    return _PAINT.sub(lambda paint: paint[1] + _DARK.get(paint[2], paint[2]), svg)
