"""kl and the binaries must agree on which `required_version` they satisfy."""

import random
import re

import pytest

from kl.config.terraform_block import own_versions
from kl.errors import InvalidInputError
from kl.terraform.binaries.versions import Constraint, Release
from tests.support import tools
from tests.support.processes import clean_env, run


def refusals(directory, release):
    """(file, line) for each constraint that the binary does not accept, with its summary."""
    command = [tools.binary(release), "validate", "-no-color"]
    text = run(command, cwd=directory, env=clean_env(directory / "home"), expect=None).output
    return {
        (file, int(line)): summary for summary, file, line in re.findall(r"Error: (.*)\s+on (\S+) line (\d+)", text)
    }


def write(path, constraints):
    path.write_text("".join(f'terraform {{ required_version = "{each}" }}\n' for each in constraints))


def constraints_near(version, count):
    rng = random.Random(version)

    def clause():
        numbers = [max(0, n + rng.choice([-1, 0, 0, 0, 1])) for n in (*Release.read(version).numbers, 0)]
        written = ".".join(map(str, numbers[: rng.choice([1, 2, 2, 3, 3, 3, 4])]))
        operator = rng.choice(["", "=", "!=", ">", ">=", "<", "<=", "~>", "~>", "~>"])
        return (
            operator + rng.choice(["", " ", "  "]) + rng.choice(["", "", "v"]) + written + rng.choice(["", "", "+b1"])
        )

    return [rng.choice([",", ", "]).join(clause() for _ in range(rng.choice([1, 1, 2]))) for _ in range(count)]


@pytest.mark.parametrize("release", tools.MATRIX)
def test_the_same_constraints_pass(tmp_path, release):
    version = release.partition("-")[2]
    constraints = constraints_near(version, 300)
    write(tmp_path / "main.tf", constraints)
    refused = refusals(tmp_path, release)
    assert all("Unsupported" in summary for summary in refused.values())
    theirs = {each: ("main.tf", line) not in refused for line, each in enumerate(constraints, 1)}
    assert {each: Constraint.parse(each, "x").allows(Release.read(version)) for each in constraints} == theirs
    assert 30 < sum(theirs.values()) < len(theirs) - 30


@pytest.mark.parametrize("release", tools.LATEST)
def test_the_same_constraints_are_malformed(tmp_path, release):
    malformed = [
        "",
        "~= 1.9",
        "^1.9",
        "== 1.9.8",
        "=> 1.0",
        "1.9.x",
        "*",
        ">= 1.0 < 9.0",
        ">= 1.0,",
        "> 1 || < 1",
        "1.",
    ]
    write(tmp_path / "main.tf", malformed)
    assert list(refusals(tmp_path, release).values()) == ["Invalid version constraint"] * len(malformed)
    for each in malformed:
        with pytest.raises(InvalidInputError):
            Constraint.parse(each, "x")


@pytest.mark.parametrize("release", tools.LATEST)
def test_the_same_files_count(tmp_path, release):
    def agreed():
        ours = {path.name for _, path in own_versions(tmp_path, tofu=release == tools.TOFU)}
        assert ours == {file for file, _ in refusals(tmp_path, release)}
        return ours

    for name in ("a.tf", "b.tf", "b.tofu", ".hidden.tf", "c.tf.bak"):
        write(tmp_path / name, ["< 1.0"])
    (tmp_path / "d.tf.json").write_text('{"terraform": [{"required_version": "< 1.0"}]}')
    assert len(agreed()) == 3
    for name in ("a_override.tf", "override.tf"):
        write(tmp_path / name, ["< 1.0"])
    assert agreed() == {"override.tf"}
