"""All on this machine that decides a plan: the code, the variables' values, the lock file, and files that are read."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from kl.changed.files import Files
from kl.config.evaluator import Evaluator, RunValues
from kl.config.listing import automatic_variable_files, config_names, read_file, read_source
from kl.config.modules import Module, Tree
from kl.config.requirements import LOCK_FILE, LockedProvider, locked_providers
from kl.config.syntax import Node
from kl.config.variables import variable_values
from kl.core.slicing.units import Unit
from kl.terraform import workdir


class PlanInputs:
    """`flags` are the -var and -var-file flags. `state_name` salts the hashes of secrets."""

    def __init__(
        self, tree: Tree, flags: Sequence[str], environ: Mapping[str, str], workspace: str, state_name: str
    ) -> None:
        self.tree = tree
        self.flags = flags
        self.environ = environ
        self.workspace = workspace
        self.state_name = state_name
        self.files = Files(tree.directory, tree.data_dir, state_name)
        self._contents: dict[Path, bytes] = {}
        self._automatic = automatic_variable_files(tree.directory)
        self.variables = variable_values(tree.root.variables, tree.directory, flags, environ, self._remember)

    @property
    def undeclared_variables(self) -> list[str]:
        return sorted(self.variables.keys() - self.tree.root.variables.keys())

    def given(self, variable: Unit) -> list[Node]:
        """What a variable is set to, if anything: by the user in the root module, and by the call in any other."""
        node = (
            self.tree.argument(variable) if variable.module else self.variables.get(variable.name.removeprefix("var."))
        )
        return [node] if node else []

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.tree, RunValues(self.variables, self.workspace, self.files.matching, self.files.text))

    @cached_property
    def whereabouts(self) -> str:
        """All that `abspath` and `path.cwd` depend on."""
        launch = workdir.launch([], self.tree.directory, self.environ)
        return f"{self.tree.directory}\n{launch.cwd}\n{launch.env.get('PWD')}"

    @cached_property
    def locked_providers(self) -> dict[str, LockedProvider]:
        path = self.tree.directory / LOCK_FILE
        return locked_providers(self._remember(path)) if path.exists() else {}

    def _remember(self, path: Path) -> bytes:
        self._contents[path] = read_file(path)
        return self._contents[path]

    def is_as_read(self) -> bool:
        """False if a file was edited after it was read here. Terraform may then have planned something else."""
        try:
            return (
                all(map(self._is_as_read, self.tree.loaded))
                and automatic_variable_files(self.tree.directory) == self._automatic
                and all(read_file(path) == content for path, content in self._contents.items())
            )
        except OSError:
            return False

    def _is_as_read(self, module: Module) -> bool:
        if config_names(module.directory, tofu_files=self.tree.tofu_files) != [file.name for file in module.files]:
            return False
        return all(read_source(module.directory, file.name) == file.source for file in module.files)
