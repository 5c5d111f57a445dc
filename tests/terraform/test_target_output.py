import pytest

from kl.terraform.target_output import HeldOutput, WithoutTargetWarnings

WARNING = ["Warning: Applied changes may be incomplete", "", "Use it only as part of an error", "message."]
OTHER = ["Warning: Deprecated", "", "Use another."]


def plain(lines):
    return ["", *lines]


def boxed(lines):
    return ["\x1b[33m╷\x1b[0m\x1b[0m", *(f"\x1b[33m│\x1b[0m \x1b[1m{line}" for line in lines), "\x1b[33m╵\x1b[0m"]


def filtered(lines):
    shown = []
    sink = WithoutTargetWarnings(lambda _, line: shown.append(line.decode()[:-1]))
    for line in lines:
        sink(1, f"{line}\n".encode())
    sink.flush()
    return shown


@pytest.mark.parametrize("style", [plain, boxed])
def test_only_a_whole_warning_about_targets_is_dropped(style):
    assert filtered(["a", *style(WARNING), *style(OTHER), "", "b"]) == ["a", *style(OTHER), "", "b"]
    reworded = [*style([WARNING[0], "Other words."]), "Error: important"]
    assert filtered(reworded) == reworded


def test_progress_is_shown_at_once_and_the_plan_only_when_released(capfd):
    output = HeldOutput(as_printed=False)
    for line in ["t.a: Refreshing state... [id=1]", "", "Plan: 1 to add", *plain(WARNING)]:
        output(1, f"{line}\n".encode())
    assert capfd.readouterr().out == "t.a: Refreshing state... [id=1]\n"
    output.release()
    assert capfd.readouterr().out == "\nPlan: 1 to add\n"
