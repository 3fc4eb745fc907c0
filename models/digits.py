"""Generating handwritten digits, and completing half-hidden ones.

Data: the 8 x 8 digits that scikit-learn bundles (E. Alpaydin and C. Kaynak, UCI Machine
Learning Repository). Saves digits.png.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import bothways as bw

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
model = bw.QuadraticDiscriminantAnalysis().fit(X, y)

halves = X_test.copy()
halves[:, 32:] = np.nan
print(f"Accuracy on whole digits {model.score(X_test, y_test):.3f}")
print(f"Accuracy on top halves   {model.score(halves, y_test):.3f}")

rng = np.random.default_rng(0)
shown = [np.flatnonzero(y_test == digit)[0] for digit in range(10)]
rows = {
    "generated": [model.sample(given={"y": digit}, random_state=rng)[0] for digit in range(10)],
    "generated again": [
        model.sample(given={"y": digit}, random_state=rng)[0] for digit in range(10)
    ],
    "half hidden": halves[shown],
    "completed: mean": model.impute(halves[shown]),
    "completed: a draw": model.sample(given=halves[shown], random_state=rng)[0],
    "the truth": X_test[shown],
}
figure, axes = plt.subplots(len(rows), 10, figsize=(9, 4.8), layout="constrained")
ink = plt.get_cmap("gray_r").with_extremes(bad="lightsteelblue")
for line, (name, images) in zip(axes, rows.items(), strict=True):
    line[0].set_ylabel(name, rotation=0, ha="right", va="center")
    for ax, image in zip(line, images, strict=True):
        ax.imshow(image.reshape(8, 8), cmap=ink, vmin=0, vmax=16)
        ax.set(xticks=[], yticks=[])
figure.savefig("digits.png", dpi=90)
