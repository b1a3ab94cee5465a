"""`make docs`: writes the pages that follow from the code."""

from ansible.plugins.loader import init_plugin_loader

from tests.lab.paths import CHECKOUT, write

init_plugin_loader([str(CHECKOUT / ".collections")])

from tests.manual.pages import generated  # noqa: E402 - it imports the collection

for name, text in generated().items():
    write(CHECKOUT / "docs" / name, text)
