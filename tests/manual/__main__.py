"""`make docs`: writes the pages that follow from the code."""

from ansible.plugins.loader import init_plugin_loader

from tests.lab.paths import CHECKOUT, write
from tests.manual.pages import generated

init_plugin_loader([str(CHECKOUT / ".collections")])
for name, text in generated().items():
    write(CHECKOUT / "docs" / name, text)
