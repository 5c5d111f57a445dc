"""A review's values, its author's reason, and the files that differed from its commit."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("reviews", sa.Column("reason", sa.Text(), nullable=False, server_default=""))
    op.add_column("reviews", sa.Column("uncommitted", sa.Text(), nullable=False, server_default="[]"))
    op.add_column("reviews", sa.Column("changes_with_values", sa.LargeBinary()))
