"""Risks from censored times, beside Cox's model and boosted hazards."""

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter, KaplanMeierFitter
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold

import bothways as bw
from tests.benchmarks.measure import on_one_thread
from tests.benchmarks.tables import boosting_time, real_table, with_cpu_time

TUMOURS = "age meno size grade nodes pgr er hormon"
TABLES = {  # the time, the event and the columns
    "developed on": {
        "survival/gbsg": ("rfstime", "status == 1", TUMOURS),
        "survival/rotterdam": ("dtime", "death == 1", f"{TUMOURS} chemo"),
        "survival/veteran": ("time", "status == 1", "trt celltype karno diagtime age prior"),
        "survival/nafld1": ("futime", "status == 1", "age male bmi"),
        "survival/pbc": ("time", "status == 2", "age sex ascites edema bili albumin protime stage"),
        "survival/flchain": ("futime", "death == 1", "age sex kappa lambda creatinine mgus"),
        "survival/nwtco": ("edrel", "rel == 1", "instit histol stage study age"),
    },
    "others": {
        "survival/myeloid": ("futime", "death == 1", "trt sex flt3"),
        "KMsurv/kidtran": ("time", "delta == 1", "gender race age"),
        "KMsurv/std": ("time", "rinfct == 1", "race marital age yschool iinfct npartner condom"),
        "KMsurv/bfeed": ("duration", "delta == 1", "race poverty smoke agemth ybirth yschool"),
        "KMsurv/pneumon": ("chldage", "hospital == 1", "mthage urban smoke region nsibs wmonth"),
        "quantreg/uis": ("TIME", "CENSOR == 1", "AGE BECK HC IV NDT RACE TREAT SITE"),
        "modeldata/wa_churn": ("tenure", "churn == 'Yes'", "contract monthly_charges partner"),
    },
}
PERIODS = 12


def ours(X, time, event, new, at):
    return bw.Regressor(groups=None).fit(X, time, censored=~event).predict_cdf(new, at)


def as_numbers(X, new):
    both = pd.get_dummies(pd.concat([X, new]), drop_first=True).astype(float)
    return both[: len(X)], both[len(X) :]


def cox(X, time, event, new, at):
    X, new = as_numbers(X, new)
    careful = {"step_size": 0.3}  # or it ends far from the maximum on the skewed columns of flchain
    model = CoxPHFitter(penalizer=1e-4).fit(
        X.assign(T=time, E=event), "T", "E", fit_options=careful
    )
    return 1 - model.predict_survival_function(new, at).to_numpy().T


def boosted_hazards(X, time, event, new, at):
    """A classifier of the event in each period at risk, stopped early on a fifth of the rows."""
    X, new = (rows.to_numpy() for rows in as_numbers(X, new))
    ends = np.union1d(np.quantile(time[event], np.arange(1, PERIODS) / PERIODS, method="lower"), at)
    last, middles = ends.searchsorted(time), (ends + np.append(0, ends[:-1])) / 2
    is_at_risk = np.where(
        event[:, None], range(len(ends)) <= last[:, None], middles <= time[:, None]
    )
    row, period = np.nonzero(is_at_risk)
    long, y, held = (
        np.column_stack([X[row], period]),
        event[row] & (period == last[row]),
        row % 5 == 0,
    )
    model = HistGradientBoostingClassifier(learning_rate=0.03, max_iter=500, max_depth=3)
    model.set_params(early_stopping=True, n_iter_no_change=30)
    model.fit(long[~held], y[~held], X_val=long[held], y_val=y[held])
    each = [
        model.predict_proba(np.column_stack([new, [k] * len(new)]))[:, 0] for k in range(len(ends))
    ]
    return 1 - np.cumprod(each, 0)[ends.searchsorted(at)].T


def measures(method, source, duration, happened, columns):
    table = real_table(source).dropna(subset=columns.split())
    X, time = table[columns.split()], table[duration].to_numpy(float)
    event = table.eval(happened).to_numpy(bool)
    at = np.quantile(time[event], [0.25, 0.5, 0.75], method="lower")
    risks, seconds = np.zeros((len(X), 3)), 0
    for a, b in StratifiedKFold(5, shuffle=True, random_state=0).split(X, event):
        known = X.iloc[a], time[a], event[a], X.iloc[b], at
        risks[b], spent = with_cpu_time(lambda known=known: method(*known))
        seconds += spent / 5
    followed, alive = (KaplanMeierFitter().fit(time, ends).predict for ends in (~event, event))
    ended = event[:, None] & (time[:, None] <= at)
    weight = (
        ended / np.c_[followed(time - 1e-9).fillna(1)].clip(1e-12)
        + (time[:, None] > at) / followed(at).to_numpy()
    )
    drift = np.abs(risks.mean(0) - 1 + alive(at)).max()
    return np.mean(weight * (risks - ended) ** 2), drift, seconds / boosting_time(X)


def rows():
    methods = {"Cox": cox, "Boosted hazards": boosted_hazards, "`Regressor()`": ours}
    for kind, tables in TABLES.items():
        found = {
            name: np.array([measures(method, source, *rest) for source, rest in tables.items()])
            for name, method in methods.items()
        }
        for name, (brier, drift, time) in ((name, v.T) for name, v in found.items()):
            brier = brier / found["Cox"][:, 0]
            yield [
                kind,
                name,
                stats.gmean(brier),
                brier.max(),
                drift.mean(),
                f"{stats.gmean(time):.1f}",
            ]


METHOD = (
    "Seven real tables of each kind, cut to 6,000 rows, in five folds. *Brier* is the score of the "
    "risks at the quartiles of the event times, weighted for censoring, as a ratio to Cox's model "
    "in lifelines. *Drift* is the largest distance of the mean risk from Kaplan and Meier's. "
    "*Time* is that of a fit and its answers, as a ratio to a fit of 100 boosted trees. The "
    "boosted hazards are scikit-learn's trees on twelve periods, stopped early."
)
HEADER = ["Tables", "Model", "Brier", "Worst Brier", "Drift", "Time"]


def report():
    return on_one_thread({"risks": ("Censored times", METHOD, HEADER, rows)}, ())


if __name__ == "__main__":
    print(report())
