"""An index of the reviews that may still be applied, so that listing them skips the plans with no changes."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

UNUSED_WITH_CHANGES = sa.text("has_changes AND NOT replaced AND run_id IS NULL")


def upgrade() -> None:
    op.add_column("reviews", sa.Column("has_changes", sa.Boolean(), nullable=False, server_default=sa.true()))
    reviews = sa.table("reviews", sa.column("has_changes", sa.Boolean()), sa.column("summary", sa.Text()))
    # Every summary so far was encoded with this member first.
    without_changes = reviews.c.summary.startswith('{"has_changes":false', autoescape=True)
    op.execute(reviews.update().where(without_changes).values(has_changes=False))
    op.create_index(
        "ix_reviews_unused",
        "reviews",
        ["created_at"],
        sqlite_where=UNUSED_WITH_CHANGES,
        postgresql_where=UNUSED_WITH_CHANGES,
    )
