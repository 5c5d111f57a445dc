"""Slices of a state, for scoped runs.

A unit is a block in any module, or a whole module: `t.n`, `module.m.data.t.n`, `module.m.module.k` or `output.n`. It
stands for every instance of its module, unless it has a key, as `module.m["a"]` has.
A row is one resource block in one module instance (`module.m["a"].t.n`), or one root output (`output.n`).
"""

from typing import Annotated

import msgspec
from msgspec import Struct

from kl.core.api.endpoint import Count, Endpoint, OfState, Role, Text

# No whole-state write may carry such a lineage, so a slice can never replace the state it was cut from.
LINEAGE_PREFIX = "kl-slice-"
BACKEND_PATH = "/v1/slices/"


class Graph(Struct):
    """Every block of the root module in the state, with those that its stored `dependencies` name."""

    version: int
    lineage: str
    encrypted: bool
    units: dict[str, list[str]]


class ListBlocks(Struct):
    """`within` names blocks of the root module, as `Graph` lists them."""

    state_name: str
    version: Count
    within: list[Text]


class Blocks(Struct):
    """Blocks at any depth, without keys, each with its stored `dependencies`."""

    blocks: dict[str, list[str]]


class Slice(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The rows of `units` at `version` of the state with `state_lineage`, served with serial 1 under `lineage`.

    Of a row in `instances`, only those keys are served. The blocks in `inherit_order` get `create_before_destroy` from
    a block outside the slice, so they keep it. `dropped_checks` are stored check results whose conditions are gone.
    """

    lineage: Annotated[str, msgspec.Meta(pattern=rf"\A{LINEAGE_PREFIX}[0-9a-f-]{{8,64}}\Z")]
    state_lineage: Text
    version: Count
    units: list[Text]
    instances: dict[Text, list[Text]] = {}
    inherit_order: list[Text] = []
    dropped_checks: list[Text] = []


class Scope(Struct, forbid_unknown_fields=True):
    """The rows that a scoped plan reads and writes, as addresses. One without module keys covers every instance.

    `removes` names the written rows that lose or replace an instance: a new dependent of one makes the plan stale.
    """

    slice: Slice
    reads: list[Text] = []
    writes: list[Text] = []
    removes: list[Text] = []


GRAPH = Endpoint("GET", "/v1/api/slices/graph", OfState, Graph, Role.READ, "The units of a state and their edges")
BLOCKS = Endpoint("POST", "/v1/api/slices/blocks", ListBlocks, Blocks, Role.READ, "The blocks inside some module calls")
