"""The collection as a new user has it: installed, in an empty folder, with the manual's rights."""
