"""Datasets, models and jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_catalog("datasets", sa.Column("origin", sa.String(64), unique=True))
    _create_catalog("models")
    _create(
        "jobs",
        sa.Column("status", sa.String(16), nullable=False),
        *(sa.Column(name, sa.String(64)) for name in ("dataset", "start_from", "model")),
        *(sa.Column(name, sa.String(64), unique=True) for name in ("idempotency_key", "result")),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("attempts", "deaths")),
        *(sa.Column(name, sa.JSON) for name in ("progress", "problem")),
        *(sa.Column(name, sa.Double) for name in ("lease_until", "started_at", "finished_at")),
    )
    op.create_index("ix_jobs_status_number", "jobs", ["status", "number"])


def _create_catalog(name: str, *columns: sa.schema.SchemaItem) -> None:
    deleted = sa.Column("deleted", sa.Boolean, nullable=False, index=True)
    _create(name, sa.Column("summary", sa.JSON, nullable=False), deleted, *columns)


def _create(name: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        name,
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("id", sa.String(64), nullable=False, unique=True),
        sa.Column("created_at", sa.Double, nullable=False),
        *columns,
    )
