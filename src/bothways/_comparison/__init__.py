"""Held-out scores of estimators: by leave-one-out or folds, and ranked."""
