"""Tables whose rules are known."""

import numpy as np
import pandas as pd


def ward(n=1500, seed=0):
    """Stays with an identifier, notes, a formula of each kind, a lookup and a condition."""
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(1461, size=n), "D")
    town, children = rng.integers(15, size=n), rng.poisson(1.2, n)
    height, weight = rng.normal(1.7, 0.1, n).round(2), rng.lognormal(4.3, 0.18, n).round(1)
    room, drugs = rng.lognormal(6, 0.6, n).round(2), rng.exponential(150, n).round(2)
    return pd.DataFrame(
        {
            "patient id": [f"P{k:05}" for k in rng.permutation(n)],
            "note": [f"Seen in room {rng.integers(10**6)} by the night shift" for _ in range(n)],
            "start": start,
            "end": start + pd.to_timedelta(rng.integers(1, 15, n), "D"),
            "town": [f"t{k}" for k in town],
            "region": [f"r{k % 4}" for k in town],
            "children": children,
            "first_birth": np.where(children > 0, rng.integers(18, 40, n), np.nan),
            "height": height,
            "weight": weight,
            "bmi": (weight / height**2).round(1),
            "room": room,
            "drugs": drugs,
            "total": (room + drugs).round(2),
            "share": rng.beta(5, 1, n).round(3),
            "site": 7,
        }
    )


def broken(rows):
    """Count the rows that break each of the ward's rules, where their cells are seen."""
    town = rows["town"].str[1:].astype(float)
    marks = {
        "order": rows["end"] <= rows["start"],
        "lookup": (town % 4 - rows["region"].str[1:].astype(float)).abs() > 0,
        "condition": (rows["children"] == 0) & rows["first_birth"].notna(),
        "product": (rows["bmi"] - rows["weight"] / rows["height"] ** 2).abs() > 0.4,
        "sum": (rows["total"] - rows["room"] - rows["drugs"]).abs() > 0.011,
        "bounds": (rows["share"] > 1) | (rows[["room", "drugs"]] < 0).any(axis=1),
        "constant": (rows["site"] - 7).abs() > 0,
    }
    return {name: int(rows.sum()) for name, rows in marks.items() if rows.any()}
