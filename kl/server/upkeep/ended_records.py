"""The reviews and tokens that are of no more use, for `prune`."""

from collections.abc import Mapping

from sqlalchemy import exists, func, or_, select

from kl.core.names import covers
from kl.server.db.database import Tx
from kl.server.db.tables import holds, reviews, states, tokens, versions
from kl.server.store.grants import grants_of
from kl.server.store.reviews import STILL_REFUSES
from kl.server.store.states import under
from kl.server.store.tokens import LONGEST_GRACE


def old_reviews(tx: Tx, prefix: str, before: float, oldest_versions: Mapping[str, int]) -> list[str]:
    """The ids of those made before a time that can no longer be applied, and that no remaining version names.

    `oldest_versions` has, for each state that is about to lose versions, the oldest that it keeps.
    """
    review = reviews.c
    stale = review.scope.is_(None) & (review.base_version != states.c.version)
    closed = or_(~review.has_changes, review.replaced, review.run_id.is_not(None), review.expires_at <= tx.now, stale)
    applying = exists().where(
        holds.c.state_id == review.state_id, holds.c.ended_at.is_(None), holds.c.id == review.run_id
    )
    made = (
        select(versions.c.review_id, func.max(versions.c.number).label("version"))
        .group_by(versions.c.review_id)
        .subquery()
    )
    query = (
        select(review.id, states.c.name, made.c.version)
        .select_from(reviews.join(states).outerjoin(made, made.c.review_id == review.id))
        .where(under(states.c.name, prefix), review.created_at < before, closed, ~applying, ~STILL_REFUSES)
    )
    found = tx.execute(query)
    return [review_id for review_id, name, version in found if not version or version < oldest_versions.get(name, 0)]


def old_tokens(tx: Tx, prefix: str, before: float) -> list[str]:
    """The ids of those that were revoked, or that expired, before a time. All their grants are under the prefix."""
    ended = or_(tokens.c.revoked_at < before, tokens.c.expires_at < min(before, tx.now - LONGEST_GRACE))
    # The first token stays. A server that starts with none would take KL_ADMIN_TOKEN again, even a revoked one.
    first = select(tokens.c.id).order_by(tokens.c.created_at, tokens.c.id).limit(1).correlate(None).scalar_subquery()
    found = tx.execute(select(tokens).where(ended, tokens.c.id != first))
    return [token.id for token in found if all(covers(prefix, grant.prefix) for grant in grants_of(token))]
