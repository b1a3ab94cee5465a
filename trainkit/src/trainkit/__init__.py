"""What runs inside training processes.

Import the part that you need: each pulls in only its own framework.
"""
