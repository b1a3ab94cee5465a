# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  request:
    description: What to do, as JSON in base64. It may hold secrets, so it is never logged.
    type: str
    required: true
"""
