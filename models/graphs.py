"""Draw the graphs of the three core models. This needs the program Graphviz.

Data: Fisher's irises, from scikit-learn.
"""

import pymc as pm
from sklearn.datasets import load_iris

import bothways as bw

X, y = load_iris(return_X_y=True, as_frame=True)
models = {
    "naive_bayes": bw.BernoulliNB().build_model(X.gt(X.median()), y),
    "discriminant": bw.LinearDiscriminantAnalysis().build_model(X, y),
    "logistic": bw.LogisticRegression().build_model(X, y == 1),
}
for graph in models.values():
    print(graph.str_repr(), end="\n\n")

if __name__ == "__main__":
    for name, graph in models.items():
        pm.model_to_graphviz(graph, save=f"graph_{name}.png", dpi=70)
