"""The models that lockstep-mlp is compared with. Each has its defaults, and runs on one thread."""

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, neural_network
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sources import Table, read_rows
from threadpoolctl import threadpool_limits

PEERS = ["RealMLP", "MLP", "linear", "trees"]


def with_scaling(model: Any, inputs: pd.DataFrame) -> Any:
    """Standardises the numbers, marks the missing ones, and gives each category an input."""
    numbers = list(inputs.select_dtypes("number").columns)
    scale = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(ColumnTransformer([("numbers", scale, numbers)], remainder=one_hot), model)


def make_model(peer: str, regression: bool, inputs: pd.DataFrame, seed: int) -> Any:
    if peer == "RealMLP":
        import pytabkit  # It is slow to import, and is not needed once the results are cached.

        real = pytabkit.RealMLP_TD_Regressor if regression else pytabkit.RealMLP_TD_Classifier
        return real(device="cpu", n_threads=1, random_state=seed)
    if peer == "trees":
        if regression:
            return ensemble.HistGradientBoostingRegressor(random_state=seed)
        return ensemble.HistGradientBoostingClassifier(random_state=seed)
    if peer == "linear":
        linear = linear_model.Ridge() if regression else linear_model.LogisticRegression()
        return with_scaling(linear, inputs)
    if regression:
        mlp = neural_network.MLPRegressor(random_state=seed)
        return with_scaling(TransformedTargetRegressor(mlp, transformer=StandardScaler()), inputs)
    return with_scaling(neural_network.MLPClassifier(random_state=seed), inputs)


def run_peer(peer: str, table: Table, train: Path, test: Path, seed: int) -> tuple[float, float]:
    """Returns the test error, and the CPU seconds taken to fit and to predict."""
    (x, y), (test_x, test_y) = read_rows(table, train), read_rows(table, test)
    for name in x.select_dtypes(exclude="number").columns:
        x[name] = x[name].astype("category")
        known = test_x[name].where(test_x[name].isin(x[name].cat.categories))
        test_x[name] = known.astype(x[name].dtype)
    if peer == "RealMLP":  # It refuses missing numbers.
        medians = x.median(numeric_only=True)
        x, test_x = x.fillna(medians), test_x.fillna(medians)
    regression = table.task == "regression"
    model = make_model(peer, regression, x, seed)
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        start = time.process_time()
        predicted = model.fit(x, y.to_numpy(float if regression else None)).predict(test_x)
        seconds = time.process_time() - start
    if regression:
        return float(np.sqrt(np.mean((predicted - test_y.to_numpy()) ** 2))), seconds
    return float(np.mean(predicted != test_y.to_numpy())), seconds
