"""Outside changes that nobody has accepted."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

COUNTER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "unaccepted_drift",
        sa.Column("state_id", COUNTER, sa.ForeignKey("states.id"), primary_key=True),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
