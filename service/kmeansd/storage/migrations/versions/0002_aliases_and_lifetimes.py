"""Aliases of models, and the time at which a temporary thing expires."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "aliases",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("name", sa.String(64), nullable=False, unique=True),
        sa.Column("model", sa.String(64), nullable=False, index=True),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
    )
    for table in ("datasets", "models", "jobs"):
        op.add_column(table, sa.Column("expires_at", sa.Double))
        op.create_index(f"ix_{table}_expires_at", table, ["expires_at"])
