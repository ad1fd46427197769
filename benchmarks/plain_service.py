"""The peer of `benchmarks.serving`: k-means as one would first write it with FastAPI, pydantic and scikit-learn.

Each route comes twice: as `def`, which runs on a thread, and as `async def`, which blocks the event loop.
"""

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.cluster import KMeans

app = FastAPI()
MODEL = KMeans(10, random_state=0).fit(np.random.default_rng(0).normal(size=(1000, 16)))


class Rows(BaseModel):
    data: list[list[float]]
    k: int = 8


class Labels(BaseModel):
    labels: list[int]


class Clusters(Labels):
    centroids: list[list[float]]
    inertia: float


@app.post("/thread/cluster")
def cluster(rows: Rows) -> Clusters:
    fit = KMeans(rows.k, random_state=0).fit(np.array(rows.data))
    return Clusters(labels=fit.labels_.tolist(), centroids=fit.cluster_centers_.tolist(), inertia=fit.inertia_)


@app.post("/thread/predict")
def predict(rows: Rows) -> Labels:
    return Labels(labels=MODEL.predict(np.array(rows.data)).tolist())


@app.post("/loop/cluster")
async def cluster_on_loop(rows: Rows) -> Clusters:
    return cluster(rows)


@app.post("/loop/predict")
async def predict_on_loop(rows: Rows) -> Labels:
    return predict(rows)
