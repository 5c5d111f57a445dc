"""Every action that an audit event can have."""

_BY_SUBJECT = {
    "apply": "unfinished dismiss",
    "audit": "prune",
    "baseline": "record",
    "console": "sign_in sign_out",
    "drift": "check accept",
    "kept": "add full accept discard superseded",
    "key": "rotate",
    "limit": "set unset",
    "lock": "take release force_unlock expired abandoned",
    "oidc": "add remove",
    "outputs": "read",
    "quota": "reserve release refused override soft_exceeded overrun",
    "reservation": "expired",
    "review": "register waiting approve reject apply prune",
    "rule": "set unset refused override broken",
    "run": "take end force_unlock expired",
    "server": "backup restore",
    "soft_lock": "take renew release applied expired",
    "sso": "set unset",
    "state": "read query write delete prune purge",
    "token": "create exchange revoke revoke_person prune",
    "webhook": "add remove retry test",
    "workspace": "create tag delete",
}
ACTIONS = ["refused", *(f"{subject}.{verb}" for subject, verbs in _BY_SUBJECT.items() for verb in verbs.split())]
