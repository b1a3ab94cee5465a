import os

import pytest
from ansible.plugins.loader import init_plugin_loader
from hypothesis import settings

from tests.lab.paths import CHECKOUT

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
init_plugin_loader([str(CHECKOUT / ".collections")])
pytest.register_assert_rewrite("tests.support")

# The same examples on every run, and no verdict that depends on the machine's speed.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
