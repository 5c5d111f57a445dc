"""The releases of Terraform and OpenTofu that have written a state, across all tenants."""

from sqlalchemy import func, select

from kl.core.api.platform import MAX_IAC_VERSIONS, IacVersion
from kl.server.db.database import Database
from kl.server.db.tables import versions
from kl.server.model.holds import moment


def iac_versions(db: Database, limit: int) -> list[IacVersion]:
    release, last_seen = versions.c.terraform_version, func.max(versions.c.created_at)
    query = select(release, func.count(), last_seen).where(release != "").group_by(release)
    with db.reading() as tx:
        found = tx.execute(query.order_by(last_seen.desc(), release).limit(min(limit, MAX_IAC_VERSIONS)))
        return [IacVersion(name, count, moment(seen)) for name, count, seen in found]
