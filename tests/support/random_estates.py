"""Random configurations of several modules, and random edits to them.

Every value is a string. A block reads only blocks that come before it in its module, so no edit makes a cycle, and a
reference to a block that has been deleted is written as plain text, unless the edit is meant to break the code.
A guard is a condition that fails on a value with a `!` in it, which now and then a new value has.
"""

import json
import re
import shutil
from dataclasses import dataclass, field

SOURCES = ["default", "tfvars", "auto", "environment", "flag", "file"]
# The root module calls both of the others, and `outer` calls `inner`.
CALLS = {".": ["outer", "inner"], "outer": ["inner"], "inner": []}
PROVISIONER = 'provisioner "local-exec" { command = "eval $PROVISION" }'
OPTIONS = ["first", "provisions", "after", "follows", "precondition", "postcondition"]
# Code that no block reads, and that Terraform refuses.
MISTAKES = [
    'output "dangling" { value = terraform_data.nothing.id }',
    'variable "required" {}',
    'variable "typed" {\n type = number\n default = "text"\n}',
    'variable "a" {}',
    "locals { unread = local.nothing }",
    'locals { unread = 1 + "text" }',
    'locals { unread = file("missing.txt") }',
    "locals {\n one = local.two\n two = local.one\n}",
    'resource "terraform_data" "off" {\n count = 0\n misspelt = 1\n}',
    "terraform { misspelt = 1 }",
    "moved {\n from = terraform_data.x\n to = module.y\n}",
    "locals {",
]
_FIRST_KEYS = {"": "", "count1": "[0]", "count2": "[0]", "pair": '["k0"]', "services": '["k0"]', "listed": '["k0"]'}


@dataclass
class Item:
    """A local, resource, module call, check or output. `value` and `second` are lists of things to read."""

    kind: str
    name: str
    value: list
    second: list = field(default_factory=list)
    repeat: str = ""
    source: str = ""
    options: set = field(default_factory=set)
    file: str = "main.tf"


class Estate:
    def __init__(self, random, upstream_address):
        self.upstream_address = upstream_address
        self.counter = 0
        self.modules = {name: [] for name in CALLS}
        self.notices = {name: [] for name in CALLS}
        self.variables = {name: {"default": "start"} for name in ("a", "b")}
        self.services = {f"k{number}": "start" for number in range(random.choice([5, 5, 10]))}
        self.services_from = "tfvars"
        self.files = {f"{module}/{name}": "start" for module in CALLS for name in ("note.txt", "parts/one.txt")}
        self.template = "${x}"
        self.comment = ""
        self.mistakes = {}
        self.dangling = set()
        self.undeclared = False
        self.validated = {(module, name) for module in CALLS for name in "ab" if random.random() < 0.25}
        # The result of a data source that kl cannot watch, which only some configurations have.
        self.live = "start" if random.random() < 0.3 else None
        self.reads_own_code = {module for module in CALLS if random.random() < 0.06}
        self.linked = random.random() < 0.1
        for module in reversed(CALLS):
            kinds = ["local", "resource", *["call"] * len(CALLS[module]), "resource"]
            for kind in kinds + ["check"] * (random.random() < 0.25):
                self.add(random, module, kind, len(self.modules[module]))
            for name in ("first", "second"):
                options = {"precondition"} if random.random() < 0.25 else set()
                self.modules[module].append(Item("output", name, self.atoms(random, module, 99), options=options))
        # Nothing reads these at first, so that one key's edit can be narrowed to its instance.
        self.modules["."].insert(2, Item("call", "each", [("each",)], [("text", "b")], "services", "inner"))
        self.modules["."].insert(2, Item("resource", "each", [("each",)], repeat="services"))

    def fresh(self, prefix="v"):
        self.counter += 1
        return f"{prefix}{self.counter}"

    def value(self, random):
        return self.fresh() + "!" * (random.random() < 0.15)

    def atoms(self, random, module, before):
        earlier = [item for item in self.modules[module][:before] if item.kind not in ("output", "check")]
        choices = [("text", self.fresh()), ("var", random.choice("ab")), ("each",)]
        choices.append(
            random.choice([("file",), ("template",), ("fileset",), ("upstream",), ("live",), ("text", "same")])
        )
        choices += [("item", item.name, random.randrange(4)) for item in random.sample(earlier, min(3, len(earlier)))]
        return random.sample(choices, random.choice([1, 1, 2]))

    def add(self, random, module, kind, place):
        item = Item(
            kind, self.fresh(kind[0]), self.atoms(random, module, place), file=random.choice(["main.tf", "b.tf"])
        )
        if kind in ("resource", "call"):
            item.repeat = self.repetition(random, module, kind)
            item.second = self.atoms(random, module, place) if kind == "call" or random.random() < 0.3 else []
        if kind == "local" and random.random() < 0.3:
            item.options = {"asserts"}
        if kind == "call":
            item.source = random.choice(CALLS[module])
        if kind == "resource":
            item.options = {each for each in OPTIONS if random.random() < 0.15}
            if random.random() < 0.05:
                item.file = "generated.tf.json"
        self.modules[module].insert(place, item)
        return item

    def repetition(self, random, module, kind):
        large = ["services", "listed"] if module == "." and kind == "resource" else []
        return random.choice(["", "", "", "", "count0", "count1", "count2", "pair", *large])

    def edit(self, random, *, may_break=False):
        """Make one random edit, and say what it was."""
        while True:
            module = random.choice([".", *CALLS])
            edit = random.choice(_EDITS + [give_a_forbidden_value, make_a_mistake] * 6 * may_break)
            if edit(self, random, module) is not False:
                return f"{edit.__name__} in {module}"

    def pick(self, random, module, *kinds):
        items = self.modules[module]
        places = [place for place, item in enumerate(items) if item.kind in kinds]
        place = random.choice(places) if places else None
        return place, None if place is None else items[place]

    def write(self, directory):
        """Returns the flags and the environment variables that go with the files."""
        for path in directory.iterdir():
            if path.is_dir() and not path.is_symlink() and path.name != ".terraform":
                shutil.rmtree(path)
            elif path.name != "backend.tf" and not path.name.startswith("."):
                path.unlink()
        texts = {"page.tftpl": self.template, "listed.json": json.dumps(self.services), **self.files}
        for module in CALLS:
            texts |= {f"{module}/{name}": text for name, text in _Writer(self, module).files().items()}
        given = {source: {n: v[source] for n, v in self.variables.items() if source in v} for source in SOURCES}
        given[self.services_from]["services"] = self.services
        texts["terraform.tfvars"] = "".join(f"{name} = {json.dumps(v)}\n" for name, v in given["tfvars"].items())
        texts["x.auto.tfvars.json"] = json.dumps(given["auto"] | ({"misspelt": 1} if self.undeclared else {}))
        outputs = {"now": {"value": self.live, "type": "string"}}
        texts["live.json"] = json.dumps({"version": 4, "serial": 1, "lineage": "l", "outputs": outputs})
        texts[".terraform/modules/modules.json"] = json.dumps({"Modules": list(self._installed("", ".", ""))})
        texts["given.vars"] = "".join(f"{name} = {json.dumps(v)}\n" for name, v in given["file"].items())
        for name, text in texts.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)
        if self.linked:
            (directory / "inner").rename(directory / "elsewhere")
            (directory / "inner").symlink_to("elsewhere")

        def raw(value):
            return value if isinstance(value, str) else json.dumps(value)

        flags = [f"-var={name}={raw(value)}" for name, value in given["flag"].items()] + ["-var-file=given.vars"]
        return flags, {f"TF_VAR_{name}": raw(value) for name, value in given["environment"].items()}

    def _installed(self, key, module, source):
        """What `init` would record."""
        yield {"Key": key, "Source": source, "Dir": module}
        for item in self.modules[module]:
            if item.kind == "call":
                yield from self._installed(f"{key}.{item.name}".lstrip("."), item.source, _source(module, item))


class _Writer:
    def __init__(self, estate, module):
        self.estate, self.module, self.items = estate, module, estate.modules[module]

    def files(self):
        estate = self.estate
        head = [f"# {estate.comment}"]
        for name in "ab":
            default = estate.variables[name]["default"] if self.module == "." else "unset"
            guard = _guard("validation", name, f"var.{name}") * ((self.module, name) in estate.validated)
            head.append(f'variable "{name}" {{\n type = string\n default = "{default}"\n{guard}\n}}')
        if self.module in estate.reads_own_code:
            head.append('resource "terraform_data" "code" { input = filemd5("${path.module}/main.tf") }')
        if self.module == "." and estate.live:
            guard = _guard("postcondition", "live", "self.outputs.now")
            settings = f'backend = "local"\n config = {{ path = "live.json" }}\n lifecycle {{\n{guard}\n}}'
            head.append(f'data "terraform_remote_state" "live" {{\n {settings}\n}}')
        if self.module == ".":
            default = json.dumps(estate.services if estate.services_from == "default" else {})
            head.append(f'variable "services" {{\n type = map(string)\n default = {default}\n}}')
            config = f'config = {{ address = "{estate.upstream_address}" }}'
            head.append(f'data "terraform_remote_state" "up" {{\n backend = "http"\n {config}\n}}')
        texts, generated = {"variables.tf": head, "notices.tf": list(estate.notices[self.module]), "main.tf": []}, {}
        if self.module in estate.mistakes:
            texts["mistake.tf"] = [estate.mistakes[self.module]]
        for place, item in enumerate(self.items):
            if item.file.endswith(".json") and item.kind == "resource":
                generated[item.name] = {name: f"${{{value}}}" for name, value in self.arguments(place, item).items()}
            else:
                texts.setdefault(item.file.removesuffix(".json"), []).append(self.block(place, item))
        files = {name: f"\n{' ' * len(estate.comment)}\n".join(lines) + "\n" for name, lines in texts.items()}
        return files | (
            {"generated.tf.json": json.dumps({"resource": {"terraform_data": generated}})} if generated else {}
        )

    def block(self, place, item):
        value = self.text(place, item, item.value)
        if item.kind == "local":
            asserting = f'{item.name}_ok = regex("^[^!]*$", local.{item.name})' * ("asserts" in item.options)
            return f"locals {{\n {item.name} = {value}\n {asserting}\n}}"
        if item.kind == "check":
            # This one only warns, so it may fail often.
            condition = f'condition = length("${{var.a}}${{{value}}}") % 4 != 0'
            return f'check "{item.name}" {{\n assert {{\n {condition}\n error_message = "Guard {item.name}."\n}}\n}}'
        guard = _guard("precondition", item.name, f'"${{var.b}}${{{value}}}"') * ("precondition" in item.options)
        if item.kind == "output":
            hidden = "sensitive = true" * ("sensitive" in item.options)
            return f'output "{item.name}" {{\n value = {value}\n {hidden}\n {guard}\n}}'
        lines = [f"{name} = {value}" for name, value in self.arguments(place, item).items()]
        earlier = [each for each in self.items[:place] if each.kind in ("resource", "call")]
        if "after" in item.options and earlier:
            lines.append(f"depends_on = [{_address(earlier[-1])}]")
        if item.kind == "call":
            source = _source(self.module, item)
            return "\n ".join([f'module "{item.name}" {{', f'source = "{source}"', *lines]) + "\n}"
        lifecycle = ["create_before_destroy = true"] * ("first" in item.options) + [guard] * bool(guard)
        lifecycle += [_guard("postcondition", item.name, "self.input")] * ("postcondition" in item.options)
        if "follows" in item.options and earlier and earlier[0].kind == "resource" and not earlier[0].repeat:
            lifecycle.append(f"replace_triggered_by = [{_address(earlier[0])}]")
        lines += ["lifecycle {", *lifecycle, "}"] if lifecycle else []
        lines += [PROVISIONER] if "provisions" in item.options else []
        return "\n ".join([f'resource "terraform_data" "{item.name}" {{', *lines]) + "\n}"

    def arguments(self, place, item):
        first, second = ("a", "b") if item.kind == "call" else ("input", "triggers_replace")
        found = {first: self.text(place, item, item.value)}
        if item.second:
            found[second] = self.text(place, item, item.second)
        if item.repeat.startswith("count"):
            found["count"] = item.repeat[-1]
        elif item.repeat:
            found["for_each"] = {
                "pair": '{ k0 = "zero", k1 = "one" }',
                "services": "var.services",
                "listed": '{ for k, v in jsondecode(file("${path.module}/listed.json")) : k => upper(v) }',
            }[item.repeat]
        return found

    def text(self, place, item, atoms):
        return '"' + "-".join(f"${{{self.atom(place, item, *atom)}}}" for atom in atoms) + '."'

    def atom(self, place, item, kind, name="", way=0):
        if kind == "item":
            read = next((each for each in self.items[:place] if each.name == name and each.kind != "output"), None)
            if not read and name in self.estate.dangling:
                return f"terraform_data.{name}.id"
            return self.reference(read, way) if read else '"gone"'
        if kind == "live":
            return "data.terraform_remote_state.live.outputs.now" if self.module == "." and self.estate.live else '"-"'
        if kind == "each":
            return '"one"' if not item.repeat else "count.index" if item.repeat.startswith("count") else "each.value"
        if kind == "upstream":
            return "data.terraform_remote_state.up.outputs.shared" if self.module == "." else "terraform.workspace"
        return {
            "text": f'"{name}"',
            "var": f"var.{name}",
            "file": 'file("${path.module}/note.txt")',
            "template": 'templatefile("page.tftpl", { x = "x" })',
            "fileset": 'join("", [for f in fileset(path.module, "parts/*") : file("${path.module}/${f}")])',
        }[kind]

    def reference(self, item, way):
        if item.kind == "local":
            return f"local.{item.name}"
        attribute = (["first", "second"] if item.kind == "call" else ["output", "id"])[way % 2]
        if not item.repeat:
            return f"{_address(item)}.{attribute}"
        if way < 2 or item.repeat == "count0":
            return f'join(",", [for each in {_address(item)} : each.{attribute}])'
        key = "0" if item.repeat.startswith("count") else '"k0"'
        return f"{_address(item)}[{key}].{attribute}"


def _address(item):
    return f"{'module' if item.kind == 'call' else 'terraform_data'}.{item.name}"


def _source(module, call):
    return f"{'.' if module == '.' else '..'}/{call.source}"


def _guard(kind, name, value):
    return f'{kind} {{\n condition = !strcontains({value}, "!")\n error_message = "Guard {name}."\n}}'


def change_a_value(estate, random, module):
    place, item = estate.pick(random, module, "local", "resource", "call", "output", "check")
    second = item.kind in ("resource", "call") and random.random() < 0.3
    setattr(item, "second" if second else "value", estate.atoms(random, module, place))


def add_a_block(estate, random, module):
    kind = random.choice(["local", "check", "resource", "resource", *["call"] * bool(CALLS[module])])
    if len(estate.modules[module]) > (12 if module == "." else 6):
        return False
    estate.add(random, module, kind, random.randrange(len(estate.modules[module])))
    return True


def delete_a_block(estate, random, module):
    place, item = estate.pick(random, module, "local", "resource", "call", "check")
    if item is None or len(estate.modules[module]) < 5 or item.name == "each" or _is_noticed(estate, module, item):
        return False
    del estate.modules[module][place]
    if random.random() < 0.1:
        estate.dangling.add(item.name)
    if item.kind in ("resource", "call") and random.random() < 0.3:
        estate.notices[module].append(f"removed {{\n from = {_address(item)}\n lifecycle {{\n destroy = false\n}}\n}}")
    return True


def _is_noticed(estate, module, item):
    return any(re.search(rf"{_address(item)}\b", notice) for notice in estate.notices[module])


def delete_a_file(estate, random, module):
    doomed = [item for item in estate.modules[module] if item.file == "b.tf"]
    if not doomed or any(_is_noticed(estate, module, item) for item in doomed):
        return False
    estate.modules[module] = [item for item in estate.modules[module] if item not in doomed]
    return True


def rename_a_block(estate, random, module):
    _, item = estate.pick(random, module, "resource", "call")
    if item is None or item.name == "each" or _is_noticed(estate, module, item):
        return False
    old_name, old_address = item.name, _address(item)
    item.name = estate.fresh(item.kind[0])
    for other in estate.modules[module]:
        for atoms in (other.value, other.second):
            atoms[:] = [("item", item.name, atom[2]) if atom[:2] == ("item", old_name) else atom for atom in atoms]
    if random.random() < 0.8:
        estate.notices[module].append(f"moved {{\n from = {old_address}\n to = {_address(item)}\n}}")
    return True


def import_a_resource(estate, random, module):
    if module != "." or len(estate.modules[module]) > 13:
        return False
    item = estate.add(random, module, "resource", random.randrange(len(estate.modules[module])))
    item.repeat = ""
    estate.notices[module].append(f'import {{\n to = {_address(item)}\n id = "{estate.fresh()}"\n}}')
    return True


def drop_the_notices(estate, random, module):
    if not estate.notices[module]:
        return False
    estate.notices[module] = []
    return True


def change_a_repetition(estate, random, module):
    _, item = estate.pick(random, module, "resource", "call")
    if item is None or item.name == "each" or _is_noticed(estate, module, item):
        return False
    old, item.repeat = _FIRST_KEYS.get(item.repeat), estate.repetition(random, module, item.kind)
    new = _FIRST_KEYS.get(item.repeat)
    if None not in (old, new) and old != new and random.random() < 0.6:
        estate.notices[module].append(f"moved {{\n from = {_address(item)}{old}\n to = {_address(item)}{new}\n}}")
    return True


def change_an_option(estate, random, module):
    _, item = estate.pick(random, module, "resource", "call", "local", "output")
    if item is None:
        return False
    item.options ^= {random.choice({"local": ["asserts"], "output": ["precondition"]}.get(item.kind, OPTIONS))}
    return True


def change_a_validation(estate, random, module):
    estate.validated ^= {(module, random.choice("ab"))}


def give_a_forbidden_value(estate, random, module):
    _, item = estate.pick(random, module, "call", "local")
    if item is None:
        return False
    (item.second if item.second and random.random() < 0.5 else item.value).append(("text", "!"))
    return True


def make_a_mistake(estate, random, module):
    estate.mistakes[module] = random.choice(MISTAKES)


def misspell_a_variable(estate, random, module):
    """Terraform only warns of this."""
    if not estate.undeclared and random.random() < 0.7:
        return False
    estate.undeclared = not estate.undeclared
    return True


def change_the_live_data(estate, random, module):
    if not estate.live:
        return False
    estate.live = estate.value(random)
    return True


def change_the_root_outputs(estate, random, module):
    place, item = estate.pick(random, ".", "output")
    choice = random.choice(["add", "delete", "hide"]) if item else "add"
    if choice == "add":
        estate.modules["."].append(Item("output", estate.fresh("o"), estate.atoms(random, ".", 99)))
    elif choice == "delete":
        del estate.modules["."][place]
    else:
        item.options ^= {"sensitive"}


def set_a_variable(estate, random, module):
    values, source = estate.variables[random.choice("ab")], random.choice(SOURCES)
    if source != "default" and source in values and random.random() < 0.7:
        del values[source]
    else:
        values[source] = estate.value(random)


def change_one_service(estate, random, module):
    key = random.choice([*estate.services, estate.fresh("k"), estate.fresh("k")])
    if key != "k0" and len(estate.services) > 5 and random.random() < 0.5:
        estate.services.pop(key, None)
    else:
        estate.services[key] = estate.value(random)
    if random.random() < 0.2:
        estate.services_from = random.choice(SOURCES)


def change_a_file(estate, random, module):
    name = f"{module}/{random.choice(['note.txt', 'parts/one.txt', 'parts/two.txt'])}"
    if name.endswith("two.txt") and name in estate.files:
        del estate.files[name]
    else:
        estate.files[name] = estate.value(random)


def change_the_template(estate, random, module):
    estate.template = random.choice([f"${{x}} {estate.fresh()}", '%{ if x != "" }${file("note.txt")}%{ endif }'])


def change_only_the_layout(estate, random, module):
    estate.comment = estate.fresh("comment")
    _, item = estate.pick(random, module, "local", "resource", "call")
    if item and not item.file.endswith(".json"):
        item.file = random.choice(["main.tf", "b.tf"])


_EDITS = [
    *[change_a_value] * 5,
    *[add_a_block, change_one_service] * 3,
    *[delete_a_block, rename_a_block, set_a_variable, change_a_file] * 2,
    delete_a_file,
    import_a_resource,
    drop_the_notices,
    *[change_a_repetition, change_an_option, change_the_live_data] * 2,
    change_a_validation,
    misspell_a_variable,
    change_the_root_outputs,
    change_the_template,
    change_only_the_layout,
]
