"""Earlier baselines rest on quick hashes of sensitive values, and their keys can no longer match."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.execute(sa.table("baselines").delete())
