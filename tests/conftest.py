"""Settings for every test. This file imports neither FastAPI nor pydantic, so the kernels' tests run without them."""

from contextlib import suppress

with suppress(ImportError):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
    )
    settings.load_profile("repeatable")
