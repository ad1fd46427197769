"""Every setting, declared once. Each is read from the variable `KMEANSD_<NAME>`; docs/server.md lists them."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ByteSize, DirectoryPath, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from kmeansd.runtime.memory import default_budget
from kmeansd.schema.errors import BadOptionError
from kmeansd.schema.limits import DEFAULT_LIMITS, Limits
from kmeansd.schema.options import split_list
from kmeansd_kernels.resources import DEFAULT_RESOURCES, Resources

PREFIX = "KMEANSD_"


def _default_data_dir() -> Path:
    try:
        return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "kmeansd"
    except RuntimeError:  # a temporary folder would lose what is stored
        raise BadOptionError(
            f"This user has no home folder to keep data in. Name a folder with --data-dir or {PREFIX}DATA_DIR."
        ) from None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on; 0 takes a free one.")
    api_key: SecretStr | None = Field(None, description="The Bearer token that requests must carry.")
    open: bool = Field(False, description="Ask for no key, even when listening beyond loopback.")
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, BeforeValidator(split_list)] = Field(
        (), description="Host names to answer to when there is no key, besides loopback; * is any."
    )

    data_dir: Path = Field(default_factory=_default_data_dir, description="Where datasets, jobs and models are kept.")
    database_url: SecretStr | None = Field(None, description="A PostgreSQL URL. Unset, SQLite in the data folder.")
    datasets_dir: DirectoryPath | None = Field(
        None, description="A read-only folder whose NPY and Parquet files are datasets with no upload."
    )
    retention_days: float | None = Field(
        None, gt=0, description="Delete datasets, models and ended jobs at this age. Unset, nothing is deleted."
    )

    threads: int | None = Field(None, ge=1, description="Threads for one fit. Unset, the cores the process may use.")
    workers: int = Field(1, ge=0, description="Worker processes, each running one job at a time.")
    dask_scheduler: str | None = Field(None, description="The address of a Dask cluster, for device=dask and auto.")
    lease_seconds: float = Field(30, ge=1, description="A job runs again once its machine is silent for this long.")

    max_body_bytes: ByteSize = Field(
        ByteSize(DEFAULT_LIMITS.body_bytes), gt=0, description="The largest body to cluster or predict, also unzipped."
    )
    max_dataset_bytes: ByteSize | None = Field(
        None, gt=0, description="The largest dataset or job upload. Unset, what the disk has room for."
    )
    max_memory_bytes: ByteSize = Field(
        default_factory=lambda: ByteSize(default_budget()),
        gt=0,
        description="The memory that all requests in progress may take together.",
    )
    max_requests: int = Field(64, ge=1, description="Fits and uploads in progress at once.")
    max_waiters: int = Field(256, ge=1, description="Long polls and event streams open at once.")
    max_queued_jobs: int = Field(10_000, ge=1, description="Jobs waiting to run.")
    body_timeout_seconds: float = Field(60, gt=0, description="How long an upload may stay silent, or headers take.")

    log_level: Literal["info", "warning", "error"] = Field("info", description="Requests are logged at info.")

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes sets KMEANSD_PORT=tcp://... in every pod beside a service named kmeansd."""
        return cls.model_fields["port"].default if str(port).startswith("tcp://") else port

    @field_validator("api_key")
    @classmethod
    def _strip_key(cls, key: SecretStr | None) -> SecretStr | None:
        """A key read from a file ends in a line break, and one that is nothing else would admit anybody."""
        text = key.get_secret_value().strip() if key else ""
        return SecretStr(text) if text else None

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """Read the environment. An override that is not None takes precedence."""
        try:
            return cls(**{name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            raise BadOptionError(f"{PREFIX}{str(first['loc'][0]).upper()}: {first['msg']}.") from None

    @property
    def model_cache_bytes(self) -> int:
        """A server's requests share the rest of the memory."""
        return self.max_memory_bytes // 16

    @property
    def limits(self) -> Limits:
        return Limits(body_bytes=self.max_body_bytes)

    @property
    def resources(self) -> Resources:
        scheduler = (self.dask_scheduler or "").strip() or None
        return Resources(self.threads or DEFAULT_RESOURCES.threads, int(self.max_memory_bytes), scheduler)
