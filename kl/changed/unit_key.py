"""The key of one unit, as it is built up from its code and from what it reads."""

from dataclasses import dataclass


@dataclass(slots=True)
class UnitKey:
    """A unit's key, and what else it passes on to its readers. `parts` are hashed into the key when all are there."""

    parts: list[bytes]
    # The checksums that explain a changed key.
    code: int = 0
    variables: int = 0
    files: int = 0
    provider: int = 0
    sources: frozenset[int] = frozenset()
    file_sets: frozenset[int] = frozenset()
    # Why the key may miss a change, as when the code calls timestamp(). Empty if it cannot.
    why_incomplete: str = ""
    # Made from timestamp() or its like.
    unrepeatable: bool = False
    # Behind a condition on such a value, which a plan leaves unknown. OpenTofu judges an output's only for a reader.
    judged_in_apply: bool = False
    names_path: bool = False
    ephemeral: bool = False
    # Made from a data source whose result may change with no edit.
    reads_outside: bool = False
    # Made from a sensitive variable's value or file, of which only a slow hash may be stored.
    secret: bool = False
    # Made only of variables, locals and files, so that the binary can work it out with no provider.
    constant: bool = True
    key: bytes = b""

    def take(self, other: "UnitKey") -> None:
        self.parts.append(other.key)
        self.code += other.code
        self.variables += other.variables
        self.files += other.files
        self.provider += other.provider
        if other.sources:
            self.sources |= other.sources
        if other.file_sets:
            self.file_sets |= other.file_sets
        self.why_incomplete = self.why_incomplete or other.why_incomplete
        self.unrepeatable |= other.unrepeatable
        self.judged_in_apply |= other.judged_in_apply
        self.names_path |= other.names_path
        self.ephemeral |= other.ephemeral
        self.reads_outside |= other.reads_outside
        self.secret |= other.secret
