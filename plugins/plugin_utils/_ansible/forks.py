"""How many hosts a fleet task calls at once."""

from __future__ import annotations

import re
import sys

from ansible import constants, context

# More would often be quicker, but by default a jump host's sshd drops the eleventh login at once.
_UNLESS_CHOSEN = 10
_FLAG = re.compile(r"--fork|-[A-Za-z]*f")


def fleet_forks() -> int:
    """The user's `forks`. Ansible's default of 5 suits heavier work than our calls."""
    chosen = context.CLIARGS.get("forks")
    default, origin = vars(constants)["config"].get_config_value_and_origin("DEFAULT_FORKS")
    # CLIARGS cannot tell `-f 5` from the default.
    has_flag = any(_FLAG.match(word) for word in sys.argv[1:])
    if origin == "default" and chosen in (None, default) and not has_flag:
        return _UNLESS_CHOSEN
    return int(chosen or default)
