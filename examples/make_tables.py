"""Writes the small tables that the manual's walks use into data/: two of scikit-learn's, and an invented one."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes, load_wine

folder = Path("data")
folder.mkdir(exist_ok=True)

wine = load_wine(as_frame=True)
wine.frame.assign(target=wine.target_names[wine.target]).to_csv(folder / "wine.csv", index=False)
load_diabetes(as_frame=True, scaled=False).frame.to_csv(folder / "diabetes.csv", index=False)

# Sixty patients with five visits each. Age and height say nothing of the outcome, but they tell the patients apart.
random = np.random.RandomState(0)
risk = random.normal(size=60)
patient = np.repeat(np.arange(60), 5)
visits = {
    "patient": [f"P{number:02d}" for number in patient],
    "age": random.randint(30, 80, 60)[patient],
    "height": random.normal(170, 10, 60).round(1)[patient],
    "pressure": (130 + 10 * risk[patient] + random.normal(0, 6, 300)).round(1),
    "outcome": np.where(risk + random.normal(0, 0.6, 60) > 0, "ill", "well")[patient],
}
pd.DataFrame(visits).to_csv(folder / "visits.csv", index=False)
