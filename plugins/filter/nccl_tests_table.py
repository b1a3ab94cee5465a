# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: nccl_tests_table
short_description: The figures in the output of nccl-tests
version_added: 0.1.0
description:
  - Reads what C(all_reduce_perf) and its siblings print, in the old format or the new, also with
    NCCL's debug lines in the middle of its rows.
  - A single rank reports OK at no bandwidth, so look at C(ranks) too.
  - Colours, carriage returns and the line prefixes of kubectl, journalctl, srun and mpirun change
    nothing.
author: The gpufleet.ops maintainers (!UNKNOWN)
options:
  _input:
    description: The output.
    type: str
    required: true
"""

EXAMPLES = r"""
peak: "{{ (perf.stdout | gpufleet.ops.nccl_tests_table).peak_busbw_gbs }}"
"""

RETURN = r"""
_value:
  description: The table. What the output does not give is V(null).
  type: dict
  contains:
    ranks:
      description: The number of ranks.
      type: int
    rows:
      description:
        - Up to 10,000, each with C(bytes), C(count), C(type), C(wrong), and C(time_us),
          C(algbw_gbs) and C(busbw_gbs); C(in_place) has those three again.
      type: list
      elements: dict
    peak_busbw_gbs:
      description: The highest bus bandwidth, in place or not.
      type: float
    avg_busbw_gbs:
      description: The average that the program printed.
      type: float
    wrong:
      description: How many values were wrong.
      type: int
"""

from collections.abc import Callable

from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.filters import log_of
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.perf_table import PerfTable, Table


def nccl_tests_table(output: object) -> Table:
    return PerfTable.of(log_of(output, "nccl_tests_table")).result()


class FilterModule:
    def filters(self) -> dict[str, Callable[[object], Table]]:
        return {"nccl_tests_table": nccl_tests_table}
