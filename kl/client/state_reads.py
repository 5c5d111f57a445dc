"""Commands of the binary that only read the state, such as `output`. They are tried first with the user's own token.

They evaluate nothing and start no provider, so only the backend sees the token, and fetching a run token would only
make them slower. A failed try prints nothing: when it is repeated with a run token, kl can say why the server refused.
"""

from collections.abc import Sequence

from kl.client import binary_environment
from kl.client.binary_environment import Tokens
from kl.client.context import Context
from kl.terraform import command_line, runner, streams, workdir

_COMMANDS = ("output", "state list", "state pull", "workspace list")


def attempt(context: Context, words: Sequence[str]) -> bool:
    """False if this is no such command, or if it failed."""
    is_a_read = command_line.name(command_line.split(words)[1]) in _COMMANDS
    # A variable file may be a pipe, which a failed try would leave empty for the second.
    reads_a_file = any("-var-file" in word for word in words)
    if reads_a_file or not (is_a_read and context.our_backend):
        return False

    def own_token(url: str, *_: object) -> Tokens | None:
        own = context.token_setting(url)
        return Tokens(own.value, "") if own else None

    with binary_environment.with_tokens(context, own_token, evaluates=False) as env:
        launch = workdir.launch_as_typed(words, context.directory, env)
        done = runner.run([context.binary.path, *launch.words], cwd=launch.cwd, env=launch.env, capture=True)
    if done.returncode == 0:
        streams.emit(2, done.stderr)
        streams.emit(1, done.stdout)
    return done.returncode == 0
