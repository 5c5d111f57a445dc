"""A throw-away PostgreSQL on loopback."""

import os
import pwd
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.support import tools
from tests.support.processes import free_port


class Postgres:
    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="kl-postgres-"))
        self.port = free_port()
        # Looked up now, because the session may end after a test that is not allowed to ask for it.
        self._programs = tools.prefix("postgresql") / "bin"
        self._as_user = {}
        if os.geteuid() == 0:  # initdb refuses root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self._as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid}
        self._run("initdb", "--username=kl", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
        self.start()

    def _run(self, program, *args):
        command = [self._programs / program, "-D", self.directory / "data", *args]
        done = subprocess.run(command, cwd=self.directory, capture_output=True, text=True, **self._as_user)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.directory}"
        self._run("pg_ctl", "--wait", "--log", self.directory / "log", "--options", options, "start")

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "--wait", "--mode", mode, "stop")

    def url(self, database):
        return f"postgresql://kl@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"kl_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if (self.directory / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.directory)
