import codecs
import os
import subprocess
from contextlib import contextmanager

import pytest

from kl.config.files import read_config
from kl.core.addresses import Step
from kl.scoped import shadow
from tests.support.hcl_text import call, local, r
from tests.support.trees import make_tree

A = {"terraform_data.a"}


@contextmanager
def cut(tree, names):
    with shadow.shadow(tree, shadow.Contents({tree.root: names}, {}), {}) as made:
        yield made.directory


def test_dropped_blocks_leave_their_lines_and_files_with_nothing_kept_are_empty(tmp_path):
    main = codecs.BOM_UTF8.decode() + r("x", "<<E\n}\nE") + local(p="[\n1]", q="2") + r("a")
    tree = make_tree(tmp_path, {"main.tf": main.replace("\n", "\r\n"), "other.tf": r("y"), "a.auto.tfvars": ""})
    with cut(tree, A | {"local.q"}) as directory:
        file = read_config(directory, "main.tf")
        values, resource = file.body.blocks()
        assert (list(values.arguments()), resource.labels[1], file.line_of(resource)) == (["q"], "a", 11)
        assert sorted(os.listdir(directory)) == [".terraform", "a.auto.tfvars", "main.tf", "other.tf"]
        assert (directory / "other.tf").read_text() == ""
    assert not directory.exists()


@pytest.mark.parametrize(("tofu_files", "declared"), [(True, "terraform_data.new"), (False, "terraform_data.old")])
def test_only_opentofu_takes_a_tofu_file_in_place_of_its_twin(tmp_path, tofu_files, declared):
    files = {"x.tf": r("old"), "x.tofu": r("new"), ".#x.tf": "{", "x.tf~": "{"}
    tree = make_tree(tmp_path, files, tofu_files=tofu_files)
    (tmp_path / "folder.tf").mkdir()
    assert list(tree.root.declared) == [declared]
    with cut(tree, set()) as directory:
        assert (directory / ("x.tofu" if tofu_files else "x.tf")).read_text() == ""


def test_what_a_run_creates_is_brought_back_even_after_a_failure(tmp_path):
    real = tmp_path / "stack"
    tree = make_tree(real, {"main.tf": r("a") + r("b"), "old.zip": "old", "src/x": "x", "../shared.txt": "shared"})
    before = (real / "main.tf").read_text()

    def failing_run():
        with cut(tree, A) as directory:
            assert (directory / "../shared.txt").read_text() == "shared"
            (directory / "build").mkdir()
            (directory / "old.zip").unlink()
            for name in ("build/a.zip", "old.zip", "src/y", "../up.zip"):
                (directory / name).write_text("new")
            raise TimeoutError

    with pytest.raises(TimeoutError):
        failing_run()
    assert {(real / name).read_text() for name in ("build/a.zip", "old.zip", "src/y", "../up.zip")} == {"new"}
    assert ((real / "main.tf").read_text(), (real / "src/x").read_text()) == (before, "x")


def test_a_module_outside_the_root_is_cut_unless_a_link_leads_to_it(tmp_path):
    files = {"main.tf": call("m", "../m") + call("linked", "./link"), "../m/main.tf": r("a") + r("b")}
    (tmp_path / "stack").mkdir()
    (tmp_path / "stack/link").symlink_to("../m")
    tree = make_tree(tmp_path / "stack", files)
    direct, linked = tree.module_at((Step("m"),)), tree.module_at((Step("linked"),))
    assert list(linked.pinned) == ["terraform_data.a", "terraform_data.b"]
    with shadow.shadow(tree, shadow.Contents({direct: A, linked: linked.pinned}, {}), {}) as made:
        assert '"b"' not in (made.directory / "../m/main.tf").read_text()
        assert '"b"' in (made.directory / "link/main.tf").read_text()
    assert '"b"' in (tmp_path / "m/main.tf").read_text()


def test_a_program_starts_in_the_real_directory_with_the_real_path_and_the_plan_sees_what_it_makes(tmp_path):
    tree = make_tree(tmp_path / "it's here", r("a") + r("b"))
    with shadow.shadow(tree, shadow.Contents({tree.root: A}, {}, ["sh", "no-such-program"]), os.environ) as made:
        command = ["sh", "-c", 'pwd -P; echo "$PATH"; mkdir builds; cat > builds/new; exit 3']
        done = subprocess.run(command, cwd=made.directory, env=made.environment, input=b"query", capture_output=True)
        assert (made.directory / "builds/new").read_text() == "query"
    assert (done.returncode, done.stdout.decode().splitlines()) == (3, [str(tree.directory), os.environ["PATH"]])
    assert (tree.directory / "builds/new").read_text() == "query"
