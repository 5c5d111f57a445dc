"""The fault trials at full size. One that breaks its promise stops the run with an error.

Against the server, four clients write without pause. After every fault, each state must equal its last acknowledged
write or the one that was under way, and at the end the history must hold every write and `verify` must pass. A full
disk is a file size limit on the server's process, and a database crash is `pg_ctl stop --mode immediate`.

During applies, each trial draws one fault of up to 7 seconds near the end of a whole apply, a scoped one, or two that
share a directory: kl, the server or PostgreSQL is killed, frozen or cut off. Every object that was built must end up in
the stored state. The same holds for `kl apply --all` on three linked stacks, which a second run must then finish.

During moves between three states, the server or PostgreSQL fails. Each object must then be in exactly one state: where
its last acknowledged move put it, or where the one that was under way would have.

For some rows only: python -m benchmarks.faults "apply --all" moves
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.support import faults
from tests.support.apply_faults import during_applies
from tests.support.postgres import Postgres
from tests.support.set_faults import MoveRig, SetRig
from tests.support.webhooks import kill_during_deliveries

HEADER = "| Fault | Database | Figures |\n|---|---|---|"


def rows(wanted=("",)):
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
        for fault, rig in ("During apply --all", SetRig), ("During moves", MoveRig):
            for odd, database in enumerate(["SQLite", "PostgreSQL"]):
                trial = partial(during_applies, seeds=range(odd, 50, 2), postgres=bool(odd), rig_class=rig)
                trials.append((fault, database, trial))
        for number, (fault, database, trial) in enumerate(trials):
            if not any(word in fault for word in wanted):
                continue
            figures = "; ".join(f"{what}: {count:,}" for what, count in trial(root / str(number)).items())
            yield f"| {fault} | {database} | {figures} |"


if __name__ == "__main__":
    print(HEADER)
    for row in rows(sys.argv[1:] or [""]):
        print(row, flush=True)
