import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

import kmeansd
from kmeansd import outputs, pipeline
from kmeansd.inputs.objects import read_object
from kmeansd.schema.options import Options
from kmeansd_kernels.control import Control
from tests.answers import as_png, customers, rendered


def test_a_drawing_that_is_under_way_holds_up_no_other(monkeypatch):
    has_begun, may_end, draw = threading.Event(), threading.Event(), FigureCanvasAgg.draw

    def stalling_once(canvas):
        if not has_begun.is_set():
            has_begun.set()
            may_end.wait()
        draw(canvas)

    monkeypatch.setattr(FigureCanvasAgg, "draw", stalling_once)
    with ThreadPoolExecutor(2) as pool:
        stalled = pool.submit(rendered, customers(), "plot", k=4)
        try:
            assert has_begun.wait(600)
            other = pool.submit(rendered, customers(), "plot", k=4).result(30)
        finally:
            may_end.set()
    assert stalled.result() == other


@pytest.mark.parametrize("output", outputs.FORMATS)
def test_no_output_is_written_once_the_caller_has_gone(output):
    options, control = Options.parse({"k": 2, "output": output}), Control()
    outcome = pipeline.run(
        read_object(as_png(Image.linear_gradient("L").resize((400, 400))), options), options, control=control
    )
    control.cancel()
    with pytest.raises(kmeansd.CancelledError):
        outputs.write_to(io.BytesIO(), outcome, output)
