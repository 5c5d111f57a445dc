"""The fault trials at full size. One that breaks its promise stops the run with an error.

Against the server, four clients write without pause. After every fault, each state must equal its last acknowledged
write or the one that was under way, and at the end the history must hold every write and `verify` must pass. A full
disk is a file size limit on the server's process, and a database crash is `pg_ctl stop --mode immediate`.

During applies, each trial draws one fault of up to 7 seconds near the end of a whole apply, a scoped one, or two that
share a directory: kl, the server or PostgreSQL is killed, frozen or cut off. Every object that was built must end up in
the stored state.
"""

import tempfile
from pathlib import Path

from tests.support import faults
from tests.support.apply_faults import during_applies
from tests.support.postgres import Postgres
from tests.support.webhooks import kill_during_deliveries

HEADER = "| Fault | Database | Figures |\n|---|---|---|"


def rows():
    with tempfile.TemporaryDirectory(prefix="kl-faults-") as temporary, Postgres() as postgres:
        root = Path(temporary)
        trials = [
            ("kill -9", "SQLite", lambda here: faults.kill_during_writes(here, f"sqlite:///{here}/kilolock.db", 100)),
            ("kill -9", "PostgreSQL", lambda here: faults.kill_during_writes(here, postgres.new_database(), 100)),
            ("Full disk", "SQLite", lambda here: faults.fill_the_disk(here, 20)),
            ("Database crash", "PostgreSQL", lambda here: faults.crash_the_database(here, postgres, 20)),
            ("32 clients, two replicas", "PostgreSQL", lambda here: faults.contend(here, postgres.new_database(), 25)),
            (
                "kill -9 during webhook deliveries",
                "SQLite",
                lambda here: kill_during_deliveries(here, f"sqlite:///{here}/kilolock.db", 50),
            ),
            (
                "kill -9 during webhook deliveries",
                "PostgreSQL",
                lambda here: kill_during_deliveries(here, postgres.new_database(), 50),
            ),
            ("During applies", "SQLite", lambda here: during_applies(here, range(0, 500, 2), postgres=False)),
            ("During applies", "PostgreSQL", lambda here: during_applies(here, range(1, 500, 2), postgres=True)),
        ]
        for number, (fault, database, trial) in enumerate(trials):
            figures = "; ".join(f"{what}: {count:,}" for what, count in trial(root / str(number)).items())
            yield f"| {fault} | {database} | {figures} |"
