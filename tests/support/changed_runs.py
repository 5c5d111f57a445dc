"""Short ways to run `--changed` and to read what it did."""

from tests.support.hcl_text import write_files


def applied(stack, files, *flags):
    write_files(stack.directory, files)
    stack.init().kl("apply", "--auto-approve", *flags)
    return stack


def changed(stack, command, *flags, **options):
    approve = ["--auto-approve"] if command == "apply" else []
    return stack.kl(command, "--changed", "--json", *approve, *flags, **options)


def addresses(done):
    return " ".join(each["address"] for each in done.json["changes"]).replace("terraform_data.", "@")


def recording_binary(stack, before=""):
    """Returns a function that gives the binary's commands since it was last called. `before` is shell code."""
    log, wrapper = stack.directory.with_suffix(".log"), stack.directory.with_suffix(".bin") / stack.binary.name
    script = f'#!/bin/sh\ncase $1 in -chdir=*) echo "$2" ;; *) echo "$1" ;; esac >> {log}\n{before}\n'
    write_files(wrapper.parent, {wrapper.name: script})
    wrapper.write_text(wrapper.read_text() + f'exec {stack.binary} "$@"\n')
    wrapper.chmod(0o755)
    stack.env["KL_IAC_BIN"] = str(wrapper)

    def commands():
        words = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return [word for word in words if word != "version"]

    return commands
