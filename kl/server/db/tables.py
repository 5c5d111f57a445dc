"""The schema. Times are seconds since the epoch. A change here needs a migration."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
    true,
)

# The `died` of a row that the newest version still has.
ALIVE = 2**31 - 1
# A database uses a partial index only for a query that repeats its condition with the same literals.
LIVE_DATA_SOURCES = text(f"kind = 'data' AND died = {ALIVE}")
UNUSED_WITH_CHANGES = text("has_changes AND NOT replaced AND run_id IS NULL")

metadata = MetaData()
# SQLite numbers rows by itself only in a column of type INTEGER.
_Counter = BigInteger().with_variant(Integer(), "sqlite")
# Names sort and match by their bytes, whatever the database's locale.
_Name = Text().with_variant(Text(collation="C"), "postgresql")


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _state(**options: Any) -> Column[Any]:
    return Column("state_id", _Counter, ForeignKey("states.id"), nullable=False, **options)


def _sealed(name: str, *, nullable: bool = False) -> Column[Any]:
    """Last in its table, so that SQLite reads the other columns without it."""
    return Column(name, LargeBinary, nullable=nullable, info={"sealed": True})


meta = Table("meta", metadata, Column("name", Text, primary_key=True), _sealed("value"))

# A state has a row from its first lock, at version 0. `resources` and `encrypted` repeat its newest version's.
states = Table(
    "states",
    metadata,
    Column("id", _Counter, primary_key=True),
    _required("name", _Name, unique=True),
    _required("tenant", _Name, index=True),
    _required("environment", _Name),
    _required("version", Integer, default=0),
    _required("oldest_version", Integer, default=1),
    _required("resources", BigInteger, default=0),
    _required("encrypted", Boolean, default=False),
    _required("locks", BigInteger, default=0),
    _required("locked_seconds", Double, default=0),
)

# `frame` holds the layout. A version merged from a slice has no layout or `md5`: no client wrote its bytes.
versions = Table(
    "versions",
    metadata,
    _state(primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    _required("serial", BigInteger),
    _required("lineage", Text),
    _required("terraform_version", Text),
    _required("resources", BigInteger),
    _required("size", BigInteger),
    _required("encrypted", Boolean),
    _required("deleted", Boolean),
    _required("actor", Text),
    _required("who", Text),
    _required("operation", Text),
    _required("note", Text),
    _required("created_at", Double),
    Column("slice_lineage", Text),
    Column("md5", LargeBinary),
    _sealed("frame", nullable=True),
    *(_required(name, Text, server_default="") for name in ("link", "git_commit", "review_id")),
    Index("ix_versions_created_at", "created_at"),
)

# A row belongs to the versions from `born` up to, but not including, `died`.
# `rev` is the last version that changed it on purpose: a scoped run that only refreshed it leaves `rev` alone.
rows = Table(
    "state_rows",
    metadata,
    Column("id", _Counter, primary_key=True),
    _state(),
    _required("born", Integer),
    _required("died", Integer),
    _required("rev", Integer),
    _required("key", _Name),
    _required("kind", Text),
    _required("unit", _Name),
    _required("resources", Integer),
    _required("size", Integer),
    _required("digest", LargeBinary),
    _required("needs", Text),
    _sealed("body"),
    Index("ix_state_rows_died", "state_id", "died"),
    Index("ix_state_rows_born", "state_id", "born"),
    Index("ix_state_rows_unit", "state_id", "unit", "died"),
    Index(
        "ix_state_rows_data",
        "state_id",
        "died",
        "key",
        sqlite_where=LIVE_DATA_SOURCES,
        postgresql_where=LIVE_DATA_SOURCES,
    ),
)

# The root module's blocks in the newest version, with their dependencies. A scoped run chooses its slice from these
# without reading rows. Here, and in the column `state_rows.unit`, a unit is always a block of the root module.
units = Table(
    "units",
    metadata,
    _state(primary_key=True),
    Column("unit", _Name, primary_key=True),
    _required("resources", BigInteger),
    _required("needs", Text),
)

# `store.holds` maps these to kl.server.model.holds.Hold. An ended lock stays a while, to trace a late write.
holds = Table(
    "holds",
    metadata,
    Column("number", _Counter, primary_key=True),
    _state(),
    *(_required(name, Text) for name in ("kind", "id", "actor", "who", "operation", "reason", "link")),
    _required("binary_version", Text),
    _required("created_at", Double),
    _required("renewed_at", Double),
    *(Column(name, Double) for name in ("expires_at", "ended_at", "lease")),
    *(Column(name, Text) for name in ("soft_id", "ticket", "client_id")),
    *(_required(name, Boolean) for name in ("sticky", "adopt", "attached", "wrote")),
    Column("growth", BigInteger),
    _required("used", BigInteger),
    _required("base_version", Integer),
    Column("scope", Text),
    Column("snapshot", Text),
    Column("peak", BigInteger),
    *(Column(name, Text) for name in ("reserved_types", "used_types")),
    _required("destroyed", BigInteger, server_default="0"),
    Column("override_reason", Text),
    _required("git_commit", Text, server_default=""),
    Column("review_id", Text),
    Index("ix_holds_state", "state_id", "ended_at"),
)

# See `store.applies`. `hold_number` is null once the run has ended. `creates` and `blocks` are JSON.
applies = Table(
    "applies",
    metadata,
    Column("id", _Counter, primary_key=True),
    _state(index=True),
    Column("hold_number", BigInteger),
    *(_required(name, Text) for name in ("run_id", "actor", "who", "link")),
    _required("started_at", Double),
    _required("base_version", Integer),
    _required("unlisted", Integer),
    _required("creates", Text),
    _required("blocks", Text),
)

# `writer` is the lock or run that sent it. For a slice, `keys_changed` lists the rows that it would have changed.
kept_writes = Table(
    "kept_writes",
    metadata,
    Column("id", _Counter, primary_key=True),
    _state(index=True),
    _required("created_at", Double),
    *(_required(name, Text) for name in ("actor", "who", "writer", "code", "reason", "lineage")),
    _required("serial", BigInteger),
    _required("resources", BigInteger),
    _required("size", BigInteger),
    _required("encrypted", Boolean),
    _required("fingerprint", LargeBinary),
    Column("base_version", Integer),
    Column("keys_changed", Text),
    _sealed("body"),
    sqlite_autoincrement=True,
)

# `types` is a JSON object: the limits by type pattern.
limits = Table(
    "limits",
    metadata,
    Column("path", _Name, primary_key=True),
    Column("each_state", Boolean, primary_key=True),
    Column("soft", Integer),
    Column("hard", Integer),
    _required("forbid_encrypted", Boolean),
    Column("ceiling", Integer),
    Column("types", Text),
)

# The resources at or below `path`, which is a state, an environment or a tenant. The type "*" is the total.
counters = Table(
    "counters",
    metadata,
    Column("path", _Name, primary_key=True),
    Column("type", _Name, primary_key=True),
    _required("resources", BigInteger),
    _required("unplanned", BigInteger),
)

# `body` is a JSON list of the rules that are set at `path`.
rules = Table("rules", metadata, Column("path", _Name, primary_key=True), _required("body", Text))

# `token_id`, `actor` and `person` are the plan's author. `run_id` is the apply that has used the approval.
# `summary` and `changes` are JSON: see kl.core.api.reviews.PlanSummary. Only the sealed column has values.
reviews = Table(
    "reviews",
    metadata,
    Column("id", Text, primary_key=True),
    _state(),
    _required("base_version", Integer),
    _required("created_at", Double),
    _required("expires_at", Double),
    Column("decided_at", Double),
    _required("replaced", Boolean, default=False),
    _required("applied", Boolean, default=False),
    *(_required(name, Text) for name in ("plan_digest", "token_id", "actor", "who", "git_commit", "link")),
    _required("comment", Text, default=""),
    _required("summary", Text),
    *(Column(name, Text) for name in ("person", "scope", "soft_lock_id", "decision", "decided_by", "run_id")),
    _required("changes", Text),
    _required("has_changes", Boolean, server_default=true()),
    _required("reason", Text, server_default=""),
    _required("uncommitted", Text, server_default="[]"),
    _sealed("changes_with_values", nullable=True),
    Column("set_id", Text, index=True),
    Index("ix_reviews_plan", "state_id", "plan_digest", unique=True),
    Index("ix_reviews_created_at", "created_at"),
    Index("ix_reviews_unused", "created_at", sqlite_where=UNUSED_WITH_CHANGES, postgresql_where=UNUSED_WITH_CHANGES),
)

# `rule_id` names the trust rule that gave a token out, and stays when the rule is removed.
# `role` and `scope` are the first grant, and `more_grants` is a JSON list of any others.
tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    _required("digest", LargeBinary, unique=True),
    _required("name", Text),
    _required("role", Text),
    _required("scope", _Name),
    _required("created_by", Text),
    _required("created_at", Double),
    *(Column(name, Double) for name in ("expires_at", "revoked_at", "last_used_at")),
    Column("rule_id", Text, index=True),
    Column("more_grants", Text),
    Column("person", Text),
)

# `token_id` is the token that asked for it. `terms` and `use` are JSON: see kl.server.model.run_tokens.
run_tokens = Table(
    "run_tokens",
    metadata,
    Column("id", Text, primary_key=True),
    _required("digest", LargeBinary, unique=True),
    _required("outputs_digest", LargeBinary, unique=True),
    _required("token_id", Text),
    _required("expires_at", Double, index=True),
    _required("terms", Text),
    _required("use", Text),
)

# `claims` is a JSON object. Grants are stored as a token's are.
trust_rules = Table(
    "trust_rules",
    metadata,
    Column("id", Text, primary_key=True),
    *(_required(name, Text) for name in ("name", "issuer", "audience", "claims", "role")),
    _required("scope", _Name),
    _required("ttl_seconds", Double),
    _required("created_by", Text),
    _required("created_at", Double),
    Column("more_grants", Text),
)

# `path` is a state's name or a prefix, and decides who may see the event. `detail` is a JSON object.
audit = Table(
    "audit",
    metadata,
    Column("id", _Counter, primary_key=True),
    _required("at", Double, index=True),
    _required("actor", Text),
    _required("token_id", Text, default=""),
    _required("action", Text),
    _required("path", _Name, index=True),
    _required("request_id", Text),
    _required("detail", Text),
    sqlite_autoincrement=True,
)

drift_checks = Table(
    "drift_checks",
    metadata,
    _state(primary_key=True),
    _required("status", Text),
    _required("changed_outside", Integer),
    _required("not_applied", Integer),
    _required("actor", Text),
    _required("checked_at", Double),
)

# `body` is a JSON list of kl.core.api.drift.UnacceptedChange.
unaccepted_drift = Table("unaccepted_drift", metadata, _state(primary_key=True), _sealed("body"))

# `body` is a kl.server.store.baseline_rules.Baseline.
baselines = Table("baselines", metadata, _state(primary_key=True), _sealed("body"))

# What the `cloud` protocol knows of a state beyond its content. `name` is spelt as its maker spelt it.
# `tags` is a JSON object.
workspaces = Table(
    "workspaces",
    metadata,
    _state(primary_key=True),
    _required("name", Text),
    _required("made_at_version", Integer),
    _required("tags", Text),
)

# `target` holds the signing secret and the address, which for Slack is a secret too. `origin` is the part to show.
# `events` is a JSON list of patterns. Until `busy_until`, one replica is sending this webhook's deliveries.
webhooks = Table(
    "webhooks",
    metadata,
    Column("id", Text, primary_key=True),
    *(_required(name, Text) for name in ("name", "origin", "events", "format", "created_by")),
    _required("prefix", _Name, index=True),
    _required("allow_private", Boolean),
    _required("created_at", Double),
    _required("busy_until", Double),
    _sealed("target"),
)

# One event for one webhook. `event` is a JSON copy, since the audit trail can be pruned.
# Only a pending delivery has a `next_attempt_at`.
webhook_deliveries = Table(
    "webhook_deliveries",
    metadata,
    Column("id", Text, primary_key=True),
    Column("webhook_id", Text, ForeignKey("webhooks.id"), nullable=False),
    _required("created_at", Double),
    _required("status", Text),
    _required("attempts", Integer),
    Column("next_attempt_at", Double),
    Column("last_attempt_at", Double),
    _required("result", Text),
    _required("event", Text),
    Index("ix_webhook_deliveries_due", "webhook_id", "next_attempt_at"),
    Index("ix_webhook_deliveries_created", "webhook_id", "created_at"),
)

# A browser's sign-in, or a one-time code that leads to one. `kind` is a kl.server.auth.sign_ins.Kind.
sign_ins = Table(
    "sign_ins",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    _required("kind", Text),
    _required("token_id", Text),
    _required("expires_at", Double),
)

# At most one row. `settings` is a kl.server.auth.sso.SsoSettings, which holds the client's secret.
sso = Table("sso", metadata, Column("id", Integer, primary_key=True, autoincrement=False), _sealed("settings"))
