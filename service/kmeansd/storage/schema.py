"""The current tables. Every change here needs a revision in `migrations/versions`."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, MetaData, String, Table

REVISION = "0002"

metadata = MetaData()


def _declare_records(name: str, *columns: Column) -> Table:  # type: ignore[type-arg]
    return Table(
        name,
        metadata,
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),  # the order of arrival
        Column("id", String(64), nullable=False, unique=True),
        Column("created_at", Double, nullable=False),  # times are Unix seconds
        Column("expires_at", Double, index=True),  # null unless it is temporary
        *columns,
    )


def _declare_catalog(name: str, *columns: Column) -> Table:  # type: ignore[type-arg]
    return _declare_records(
        name,
        Column("summary", JSON, nullable=False),
        Column("deleted", Boolean, nullable=False, index=True),  # its files stay until no job needs them
        *columns,
    )


datasets = _declare_catalog(
    "datasets", Column("origin", String(64), unique=True)
)  # names a file of the read-only folder
models = _declare_catalog("models")
aliases = Table(
    "aliases",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("name", String(64), nullable=False, unique=True),
    Column("model", String(64), nullable=False, index=True),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
)
jobs = _declare_records(
    "jobs",
    Column("status", String(16), nullable=False),
    Column("dataset", String(64)),  # null if the rows came with the request
    Column("start_from", String(64)),
    Column("idempotency_key", String(64), unique=True),
    Column("attempts", Integer, nullable=False),
    Column("deaths", Integer, nullable=False),
    Column("result", String(64), unique=True),  # new for each attempt, so it also fences out the earlier ones
    Column("lease_until", Double),
    Column("progress", JSON(none_as_null=True)),
    Column("model", String(64)),
    Column("problem", JSON(none_as_null=True)),
    Column("started_at", Double),
    Column("finished_at", Double),
)
Index("ix_jobs_status_number", jobs.c.status, jobs.c.number)
