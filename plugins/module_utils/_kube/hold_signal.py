"""How a placeholder pod tells its host that it was told to end. Every keeper imports this."""

# The pod writes it into its folder. With the dot, it does not count as a run.
SIGNAL_FILE = ".sigterm"
