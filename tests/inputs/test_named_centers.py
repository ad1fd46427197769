"""Centres that come with column names are matched to the features by name."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import kmeansd
from tests.servers import serve

PEOPLE = pd.DataFrame({"age": [20.5, 22, 60, 62.5], "income": [90.5, 94, 30, 35]})
CENTERS = {"income": [92, 32], "age": [21, 61]}


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_in_another_order_start_in_the_same_place(form):
    result = kmeansd.fit(PEOPLE, init=form(CENTERS), include=["history"])
    np.testing.assert_allclose(result.start["centroids"], [[21, 92], [61, 32]])


def test_names_reach_a_server_and_its_jobs():
    with serve() as server, kmeansd.Client(server.url) as client:
        for result in (
            client.cluster(PEOPLE, init=pd.DataFrame(CENTERS)),
            client.result(client.submit(PEOPLE, init=pd.DataFrame(CENTERS))),
        ):
            assert result.labels.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("data", [PEOPLE, PEOPLE.to_numpy()])
def test_a_frame_with_no_shared_name_is_taken_by_position(data):
    assert kmeansd.fit(data, init=pd.DataFrame([[61, 32], [21, 92]])).labels.tolist() == [1, 1, 0, 0]


def test_a_missing_column_is_named():
    with pytest.raises(kmeansd.BadOptionError, match="no column 'income'"):
        kmeansd.fit(PEOPLE, init={"age": [21, 61], "salary": [92, 32]})
