"""Turning failures into messages and exit codes. No other module does."""

import errno
import os
from collections.abc import Callable

from kl.cli.terminal import output
from kl.errors import InterruptedRunError, KlError


def reported(work: Callable[[], int]) -> int:
    """Run a command, and return its exit code."""
    try:
        return work()
    except KeyboardInterrupt:
        failure: KlError = InterruptedRunError("Interrupted.")
    except KlError as error:
        failure = error
    except UnicodeEncodeError:
        failure = KlError("An argument or a file's name is not valid UTF-8.", "Type it again, or rename the file.")
    except OSError as error:
        failure = _about_a_path(error)
    except RuntimeError as error:
        # Before Python 3.13, `Path.resolve` reports a loop of links in this way.
        if not (isinstance(error.__context__, OSError) and error.__context__.errno == errno.ELOOP):
            raise
        failure = _about_a_path(error.__context__)
    output.fail(failure)
    return failure.exit_code


def _about_a_path(error: OSError) -> KlError:
    try:
        os.getcwd()
    except FileNotFoundError:
        return KlError("The working directory has been removed.", "Change to one that exists.")
    place = f"{error.filename}: " if error.filename else ""
    return KlError(f"{place}{error.strerror or error}.", "Check the path, its permissions and the free space.")
