"""The play of controller.py. It has a process of its own, with the collection on its path."""

from ansible.plugins.loader import init_plugin_loader

from tests.lab.paths import CHECKOUT

init_plugin_loader([str(CHECKOUT / ".collections")])
