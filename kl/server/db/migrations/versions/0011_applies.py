"""What each apply means to build."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

COUNTER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "applies",
        sa.Column("id", COUNTER, primary_key=True),
        sa.Column("state_id", COUNTER, sa.ForeignKey("states.id"), nullable=False, index=True),
        sa.Column("hold_number", sa.BigInteger()),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("run_id", "actor", "who", "link")),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("base_version", sa.Integer(), nullable=False),
        sa.Column("unlisted", sa.Integer(), nullable=False),
        sa.Column("creates", sa.Text(), nullable=False),
        sa.Column("blocks", sa.Text(), nullable=False),
    )
