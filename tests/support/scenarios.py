"""Edits to a configuration, each with a targeted run whose sliced and plain results must agree."""

import json
from dataclasses import dataclass

from tests.support.hcl_text import block, call, forget, local, moved, output, r, variable


@dataclass
class Scenario:
    """`does` is a piece of the plan's text, which shows that the case is the one meant.

    `whole_on` names the families that must plan with all of the configuration; None leaves that open.
    `only` names the one family that has the feature. `units` are those of the slice, if they matter.
    """

    before: str | dict
    after: str | dict
    args: str
    does: str
    whole_on: str | None = ""
    provider: str = ""
    only: str = ""
    plain_args: str = ""
    units: str = ""
    confirmed: bool = False  # Its plan is checked against the uncut configuration, though it shows no loss.

    def pruned_on(self, release):
        return self.whole_on is not None and release.partition("-")[0] not in self.whole_on


def stack(main, **modules):
    return {"main.tf": main} | {f"{name}/main.tf": text for name, text in modules.items()}


def edit(template, args, does, **options):
    """The text OLD-OR-NEW becomes 1 before and 2 after."""

    def fill(value):
        files = {"main.tf": template} if isinstance(template, str) else template
        return {name: text.replace("OLD-OR-NEW", value) for name, text in files.items()}

    return Scenario(fill("1"), fill("2"), args, does, **options)


def lifecycle(*nested, **arguments):
    return block("lifecycle", *nested, **arguments)


BOTH = "terraform tofu"
N = "OLD-OR-NEW"
A, B = r("a", 1), r("b", 1)
UNIT = variable("v") + r("x", "var.v") + r("y", 1) + output("x", "@x.output") + output("echo", "var.v")
FIRST = lifecycle(create_before_destroy="true")
REMOTE = json.dumps({"version": 4, "serial": 1, "lineage": "l", "outputs": {"o": {"value": "far", "type": "string"}}})
READ = block('data "terraform_remote_state" "d"', backend='"local"', config="{ path = @p.output }")
CHECK = block("assert", condition='@a.output != ""', error_message='"empty"')
CONDITION = lifecycle(block("postcondition", condition="self.input > 0", error_message='"low"'))
IMPORT = block("import", to="@a", id="@b.output")
TLS = block('provider "tls"', block("proxy", url='"http://127.0.0.1/${@b.input}"'))
TLS += block('resource "tls_private_key" "k"', algorithm='"ED25519"')
ECHO = 'command = "echo"\n  arguments = [@b.output]'
UPDATED, CREATED, DESTROYED = "will be updated", "will be created", "will be destroyed"

SCENARIOS = {
    "first-resource": Scenario(None, A + B, "-target=@a", "@a will be created"),
    "unknown-target": Scenario(A, {}, "-target=@typo", "No changes"),
    "two-targets": edit(r("a", N) + r("b", N) + r("c", N), "-target=@a -target=@c", "2 to change"),
    "new-reference": Scenario(A + B, r("a", "@b.id") + B, "-target=@a", "0 to add, 1 to change"),
    "dropped-reference": Scenario(r("a", "@b.id") + B, A + r("b", 2), "-target=@a", "1 to change"),
    "locals": Scenario(
        A + B, r("a", "local.p") + B + local(p='"${local.q}!"', z="@bystander.id", q="@b.id"), "-target=@a", UPDATED
    ),
    "variables": Scenario(
        A,
        {"main.tf": variable("p") + variable("q") + r("a", "[var.p, var.q]"), "x.auto.tfvars": 'p = "auto"'},
        "-target=@a -var=q=flag",
        '"auto"',
    ),
    "variable-validation": Scenario(
        A + B,
        r("a", "var.v")
        + B
        + block('variable "v"', block("validation", condition="var.v != @b.id", error_message='"no"'), default='"x"'),
        "-target=@a",
        UPDATED,
    ),
    "module-output": edit(stack(call("m", v=N) + r("a", "module.m.x"), m=UNIT), "-target=@a", "2 to change"),
    "whole-module": edit(
        stack(call("m", v="@b.output") + call("n", v=N) + r("b", N), m=UNIT), "-target=module.m", UPDATED
    ),
    "inside-a-module": edit(stack(call("m", v=N), m=UNIT + r("z", "var.v")), "-target=module.m.@z", "1 to change"),
    "nested-module": edit(
        stack(call("m") + r("a", "module.m.o"), m=call("n", "../n", v=N) + output("o", "module.n.x"), n=UNIT),
        "-target=module.m.module.n",
        "module.m.module.n.@x will be updated",
    ),
    "module-instance": edit(
        stack(
            call("m", for_each='toset(["p", "q"])', v=N) + output("o", "{ for k, m in module.m : k => m.x }"), m=UNIT
        ),
        '-target=module.m["q"]',
        "1 to change",
    ),
    "module-count-shrink": Scenario(
        stack(call("m", count=2), m=UNIT), call("m", count=1), "-target=module.m", "2 to destroy"
    ),
    "data-source": Scenario(
        r("p", '"far.json"') + A,
        {
            "main.tf": r("p", '"far.json"') + READ + r("a", "data.terraform_remote_state.d.outputs.o"),
            "far.json": REMOTE,
        },
        "-target=@a",
        '"far"',
    ),
    "data-source-read-at-apply": Scenario(
        A,
        {"main.tf": r("p", '"far.json"') + READ + r("a", "data.terraform_remote_state.d.outputs"), "far.json": REMOTE},
        "-target=@a",
        "will be read during apply",
    ),
    "provider-settings": edit(TLS + r("b", N), "-target=tls_private_key.k", "@b will be updated", provider="tls"),
    "provider-settings-destroyed": Scenario(TLS + B, {}, "-destroy -target=@b", "2 to destroy", provider="tls"),
    "provider-alias": Scenario(
        stack(block('provider "terraform"', alias='"x"') + r("a", 1, provider="terraform.x") + B),
        block('provider "terraform"', alias='"x"') + B,
        "-target=@a",
        DESTROYED,
    ),
    "depends-on": edit(r("a", 1, depends_on="[@b]") + r("b", N), "-target=@a", "@b will be updated"),
    "depends-on-a-module-with-an-orphan": Scenario(
        stack(r("a", 1, depends_on="[module.m]") + call("m"), m=A + B), {"m/main.tf": A}, "-target=@a", DESTROYED
    ),
    "replace-triggered-by": edit(
        r("a", 1, lifecycle(replace_triggered_by="[@b]")) + r("b", N), "-target=@a", "@a will be replaced"
    ),
    "replace-flag": Scenario(A + r("b", "@a.id"), {}, "-target=@b -replace=@a", "as requested"),
    "count-shrink": Scenario(r("a", count=3), r("a", count=1), "-target=@a", "2 to destroy"),
    "dependency-shrinks-to-zero": Scenario(
        r("a", "@b[*].id") + r("b", count=2), r("a", "@b[*].id") + r("b", count=0), "-target=@a", "2 to destroy"
    ),
    "one-instance": edit(r("a", N, count=3), "-target=@a[1]", "1 to change"),
    "for-each-from-a-resource": edit(r("a", for_each="toset([@b.input])") + r("b", f'"k{N}"'), "-target=@a", CREATED),
    "orphan": Scenario(r("a", "@b.id") + B + r("c", "@a.id"), B, "-target=@a", "1 to destroy"),
    "orphaned-module": Scenario(stack(call("m", v="@b.id") + B, m=UNIT), B, "-target=module.m", "2 to destroy"),
    "orphan-above-a-replacement": Scenario(
        r("a", triggers_replace=1) + r("b", "@a.id"), r("a", triggers_replace=2), "-target=@a", "must be replaced"
    ),
    "moved": Scenario(A, r("c", 1) + moved("@a", "@c"), "-target=@a -target=@c", "has moved to"),
    "moved-twice": Scenario(
        A, r("c", 2) + moved("@a", "@b") + moved("@b", "@c"), "-target=@a -target=@c", "moved from @a"
    ),
    "moved-into-a-module": Scenario(
        A, stack(call("m") + moved("@a", "module.m.@y"), m=UNIT), "-target=@a -target=module.m", "has moved to"
    ),
    "moved-and-destroyed": Scenario(A, r("c", 1) + moved("@a", "@c"), "-destroy -target=@a -target=@c", DESTROYED),
    "moved-module-destroyed": Scenario(
        stack(call("m"), m=UNIT),
        call("n", count=1) + moved("module.m", "module.n[0]"),
        "-destroy -target=module.m -target=module.n",
        "2 to destroy",
    ),
    "deleted-outside": Scenario(
        block('resource "local_file" "f"', count=2, filename='"f${count.index}"', content='"x"'),
        {
            "main.tf": block('resource "local_file" "f"', count=1, filename='"f0"', content='"x"')
            + r("a", "local_file.f[0].id"),
            "f1": None,
        },
        "-target=@a",
        "1 to add, 0 to change, 0 to destroy",
        provider="local",
        confirmed=True,
    ),
    "count-added": Scenario(A, r("a", 1, count=2), "-target=@a", "has moved to"),
    "removed": Scenario(A + B, B + forget("@a"), "-target=@a", "will not be destroyed"),
    "import": Scenario(r("b", '"id1"'), r("b", '"id1"') + r("a") + IMPORT, "-target=@a", "1 to import"),
    "override-file": Scenario(
        A + B + r("c", 1),
        {"override.tf": r("a", "local.x") + r("c", 2), "z_override.tf": local(x="@b.id"), "z.tf": local(x=0)},
        "-target=@a",
        "0 to add, 1 to change",
    ),
    "create-before-destroy": edit(r("a", 1, FIRST, triggers_replace=N) + r("b", "@a.id"), "-target=@a", "+/-"),
    "create-before-destroy-inherited": edit(
        r("a", triggers_replace=N) + r("b", "@a.id", FIRST), "-target=@b", '+/- resource "terraform_data" "a"'
    ),
    "create-before-destroy-outside": edit(r("a", triggers_replace=N) + r("b", "@a.id", FIRST), "-target=@a", "-/+"),
    "create-before-destroy-outside-a-dependency": edit(
        r("a", triggers_replace=N) + r("b", "@a.id", FIRST) + r("c", "@a.id"), "-target=@c", "-/+", whole_on="terraform"
    ),
    "destroy": Scenario(
        r("a", "@base.id") + r("base") + r("b", "@a.id") + r("c", "@base.id") + output("o", "@a.id"),
        {},
        "-destroy -target=@a",
        "2 to destroy",
    ),
    "destroy-through-modules": Scenario(
        stack(A + call("m", v="@a.id") + r("b", "module.m.x") + r("c", "@b.id"), m=UNIT),
        A + call("m", v="@a.id") + r("b", "module.m.x"),
        "-destroy -target=@a",
        "4 to destroy",
    ),
    "destroy-with-a-reference-not-yet-applied": Scenario(A + B, A + r("b", "@a.id"), "-destroy -target=@a", DESTROYED),
    "outputs": edit(
        r("a", N)
        + B
        + output("own", "@a.output")
        + output("mixed", "[@a.output, @b.output]")
        + output("fixed", N)
        + output("secret", "@a.output", sensitive="true"),
        "-target=@a",
        "~ own",
    ),
    "output-added-and-removed": Scenario(A + output("o", "@a.id"), A + output("p", "@a.id"), "-target=@a", "+ p"),
    "output-becomes-null": Scenario(
        A + output("o", "@a.id"), A + output("o", "@a.triggers_replace"), "-target=@a", "- o"
    ),
    "output-through-a-module": edit(
        stack(r("a", N) + call("m", v="@a.output") + output("o", "module.m.echo") + output("p", "module.m.x"), m=UNIT),
        "-target=@a",
        "~ o",
    ),
    "checks": edit(r("a", N, CONDITION) + r("b", 1, CONDITION) + block('check "c"', CHECK), "-target=@a", UPDATED),
    "output-of-a-block-that-a-local-reads": edit(
        r("a", N) + B + output("mixed", "[@a.output, @b.output]") + local(x="@b.id") + output("x", "local.x"),
        "-target=@a",
        UPDATED,
        whole_on="tofu",
    ),
    "dependency-changes-under-an-unchanged-target": edit(
        r("a", "@b.id") + r("b", N) + r("c", "@a.id") + local(x="@c.id") + output("x", "local.x"),
        "-target=@a",
        "@b will be updated",
        whole_on="tofu",
    ),
    "provisioner": Scenario(
        B,
        B + r("a", 1, block('provisioner "local-exec"', command='"test -f bystander.tf -a ! -L main.tf -a ${@b.id}"')),
        "-target=@a",
        CREATED,
    ),
    "paths": Scenario(
        A,
        {
            "main.tf": r("a", '[path.module, path.root, path.cwd, file("../up.txt"), fileset("sub", "**"), 1e3]'),
            "../up.txt": "above",
            "sub/deep/listed": "",
        },
        "-target=@a",
        '"above"',
    ),
    "abspath": Scenario(A, r("a", "abspath(path.root)"), "-target=@a", UPDATED),
    "abspath-in-a-child": Scenario(
        stack(call("m") + B + output("o", "@b.id"), m=A),
        {"m/main.tf": r("a", "abspath(path.module)")},
        "-target=module.m",
        UPDATED,
    ),
    "abspath-in-a-template": Scenario(
        A, {"main.tf": r("a", 'templatefile("t", {})'), "t": '${abspath(".")}!'}, "-target=@a", UPDATED, BOTH
    ),
    "root-listing": Scenario(A, r("a", 'fileset(path.module, "*.tf")'), "-target=@a", "bystander.tf", BOTH),
    "whole-configuration-destroy": Scenario(
        r("a", 'filemd5("main.tf")') + r("b", "@a.id"), {}, "-destroy -target=@a", "2 to destroy", BOTH
    ),
    "json-file": Scenario(
        A + B,
        {"j.tf.json": '{"resource": {"terraform_data": {"j": {"input": "${@b.id}"}}}}', "main.tf": r("a", "@j.id") + B},
        "-target=@a",
        "1 to add, 1 to change",
    ),
    "tofu-file": Scenario(
        {"main.tf": B + r("c", 1), "a.tf": A},
        {"a.tf": r("a", "@b.id"), "a.tofu": r("a", "@c.id")},
        "-target=@a",
        "0 to add, 1 to change",
    ),
    "file": Scenario(
        A + B + r("c", 1),
        {
            "main.tf": r("c", 2) + moved("@a", "@z"),
            "x.tf": r("z", 2) + forget("@b") + r("i") + block("import", to="@i", id='"id"'),
        },
        "--file=x.tf",
        "1 to import",
        plain_args="-target=@a -target=@z -target=@b -target=@i",
    ),
    "ephemeral": Scenario(
        r("b", '"id"') + A,
        r("b", '"new"')
        + block('ephemeral "tls_private_key" "e"', algorithm='"ED25519"', depends_on="[@b]")
        + r("a", 2, depends_on="[ephemeral.tls_private_key.e]"),
        "-target=@a",
        "2 to change",
        provider="tls",
    ),
    "action": Scenario(
        r("b", '"id"'),
        r("b", '"id"')
        + block('action "local_command" "say"', block("config", ECHO))
        + block('action "local_command" "other"', block("config", command="@bystander.id"))
        + r("a", 1, lifecycle(block("action_trigger", events="[after_create]", actions="[action.local_command.say]"))),
        "-target=@a",
        "1 to invoke",
        provider="local",
        only="terraform",
    ),
    "program-at-plan-time": Scenario(
        A,
        block('data "local_command" "d"', command='"pwd"') + r("a", "data.local_command.d.stdout"),
        "-target=@a",
        UPDATED,
        provider="local",
    ),
    "provider-for-each": edit(
        block('provider "terraform"', alias='"x"', for_each="local.keys")
        + local(keys='toset(["p"])')
        + r("a", N, provider='terraform.x["p"]'),
        "-target=@a",
        UPDATED,
        only="tofu",
    ),
}
