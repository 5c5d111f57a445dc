"""Plans of several stacks that are reviewed as one."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("reviews", sa.Column("set_id", sa.Text()))
    op.create_index("ix_reviews_set_id", "reviews", ["set_id"])
