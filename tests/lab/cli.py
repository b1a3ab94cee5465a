"""The command line of bin/lab."""

import argparse
import os
import signal
from collections.abc import Callable, Mapping
from pathlib import Path

from tests.lab import environment, hub, power, ssh
from tests.lab.errors import LabError, exit_code_of, say
from tests.lab.paths import PARTS, SYSTEM_PATH, state_folder
from tests.lab.shape import DEFAULT_GUESTS, MAX_NODES, Shape


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["python"]:  # argparse would take Python's options for its own
        return exit_code_of(lambda: _python(arguments[1:]))
    options = _parser().parse_args(arguments)
    return exit_code_of(lambda: _dispatch(options))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bin/lab", description="A small GPU cluster on this machine."
    )
    commands = parser.add_subparsers(dest="action", required=True)
    commands.add_parser("setup", help="install the lab's parts")
    commands.add_parser("python", help="run the Python that has PyTorch; needs no running lab")
    up = commands.add_parser("up", help="start the lab, or find it running")
    defaults = f"default: {Shape.node_count}, or {DEFAULT_GUESTS} with --rdma"
    up.add_argument("--nodes", type=int, metavar="N", help=defaults)
    up.add_argument(
        "--rdma", action="store_true", help="emulated guests with Soft-RoCE, and no Kubernetes"
    )
    up.add_argument("--ssh-only", action="store_true", help="leave Kubernetes out")
    up.add_argument("--no-kubelets", action="store_true", help="run no pods, as without root")
    execute = commands.add_parser(
        "exec", help="run a command in the lab's network, with its variables set"
    )
    execute.add_argument("command", nargs=argparse.REMAINDER)
    login = commands.add_parser("ssh", help="open a shell or run a command on a node")
    login.add_argument("node")
    login.add_argument("command", nargs=argparse.REMAINDER)
    fault = commands.add_parser(
        "fault", help="power a node off or on, cut its link, throttle its link or CPU, or heal it"
    )
    fault.add_argument("node")
    fault.add_argument("fault", choices=power.FAULTS)
    commands.add_parser("down", help="end the lab and delete its state")
    return parser


def _dispatch(options: argparse.Namespace) -> int | None:
    state = state_folder()
    os.environ["LAB_DIR"] = str(state)
    if options.action in ("setup", "up", "down"):
        return _manage(options, state)
    if not hub.is_up(state):
        raise LabError("the lab is not up; start it with 'bin/lab up'")
    return hub.call(state, _action_in_hub(options, state))


def _manage(options: argparse.Namespace, state: Path) -> int | None:
    from tests.lab import lifecycle, setup  # a third of the start-up of any other command

    if options.action == "up":
        return lifecycle.up(state, _shape(options))
    if options.action == "setup":
        setup.install()
    else:
        lifecycle.down(state)
    return None


def _shape(options: argparse.Namespace) -> Shape:
    nodes = options.nodes
    if nodes is None:
        nodes = DEFAULT_GUESTS if options.rdma else Shape.node_count
    if not 1 <= nodes <= MAX_NODES:
        raise LabError(f"--nodes must be from 1 to {MAX_NODES}, not {nodes}")
    rootless = os.geteuid() != 0
    if options.rdma and rootless:
        raise LabError("--rdma needs root, for the guests' disks and links")
    kubernetes = not (options.ssh_only or options.rdma)
    kubelets = kubernetes and not (rootless or options.no_kubelets)
    return Shape(nodes, kubernetes, kubelets, rootless, options.rdma)


def _action_in_hub(options: argparse.Namespace, state: Path) -> Callable[[], int | None]:
    if options.action == "fault":
        node = Shape.load(state).node(options.node)
        os.environ["PATH"] = SYSTEM_PATH
        return lambda: power.apply(node, options.fault)
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if options.action == "ssh":
        shape = Shape.load(state)
        node = shape.node(options.node)
        terminal = os.isatty(0) and os.isatty(1)
        command = ssh.login_command(node, command, terminal=terminal, emulated=shape.rdma)
    elif not command:
        raise LabError("name a command, as in 'bin/lab exec -- kubectl get nodes'")
    return lambda: _become(command, environment.for_commands(os.environ))


def _python(arguments: list[str]) -> int:
    from tests.lab import setup

    setup.require()
    return _become([str(PARTS / "bin/python3"), *arguments], os.environ)


def _become(command: list[str], variables: Mapping[str, str]) -> int:
    """Replace this process with the command, or give the code that a shell would."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126
