"""A table with known segments, and the shortest way from data to an output's bytes."""

import io

import numpy as np
import pandas as pd

from kmeansd import outputs, pipeline
from kmeansd.inputs.objects import read_object
from kmeansd.schema.options import Options

HOSTILE_NAMES = ["<script>window.ran=1</script><img src=x onerror=window.ran=1>", "=1+1", "$\\frac{$ \x1b[2J\x9b 年龄"]
SEGMENTS = {  # plan: share of the rows, and the means of age, income, visits and basket
    "student": (0.4, [23, 18_000, 9, 22]),
    "family": (0.3, [41, 62_000, 5, 120]),
    "premium": (0.2, [48, 125_000, 12, 85]),
    "senior": (0.1, [71, 38_000, 2, 40]),
}


def customers(rows=200):
    rng = np.random.default_rng(1)
    plans = rng.permutation([plan for plan, (share, _) in SEGMENTS.items() for _ in range(round(share * rows))])
    values = rng.normal([SEGMENTS[plan][1] for plan in plans], [3, 6000, 0.7, 9]).round(1)
    frame = pd.DataFrame(values, columns=["age", "income", "visits", "basket"])
    frame.insert(0, "customer_id", [f"{row:05}" for row in range(len(frame))])
    return frame.assign(plan=plans)


def as_csv(frame, **dialect):
    return frame.to_csv(index=False, **dialect).encode()


def hostile_csv():
    return as_csv(customers().rename(columns=dict(zip(["age", "income", "plan"], HOSTILE_NAMES, strict=True))))


def as_png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def outcome_of(data, **fields):
    options = Options.parse(fields)
    return pipeline.run(read_object(data, options), options)


def rendered(data, output, **fields):
    return outputs.write(outcome_of(data, output=output, **fields), output)


def predicted(model, data, output):
    options = Options.parse({"output": output})
    return outputs.write(pipeline.predict(read_object(data, options), model, options), output)
