"""Short ways to write configuration. In any text, `@a` stands for `terraform_data.a`."""


def block(header, *nested, **arguments):
    lines = [f"{name.rstrip('_')} = {value}" for name, value in arguments.items()] + [text.strip() for text in nested]
    return expand(header + " {\n" + "".join(f"  {line}\n" for line in lines) + "}\n")


def expand(text):
    return text.replace("@", "terraform_data.")


def r(name, value=None, *nested, **arguments):
    return block(f'resource "terraform_data" "{name}"', *nested, **arguments, **({"input": value} if value else {}))


def call(name, source="./m", **arguments):
    return block(f'module "{name}"', source=f'"{source}"', **arguments)


def output(name, value, **arguments):
    return block(f'output "{name}"', value=value, **arguments)


def variable(name, default='""'):
    return block(f'variable "{name}"', default=default)


def local(**values):
    return block("locals", **values)


def moved(old, new):
    return block("moved", from_=old, to=new)


def forget(address):
    return block("removed", block("lifecycle", destroy="false"), from_=address)


def write_files(directory, files):
    """`files` is main.tf's text, or texts by name. None deletes."""
    for name, text in ({"main.tf": files} if isinstance(files, str) else files).items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_bytes(expand(text).encode())
