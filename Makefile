# Every path is relative, so the checkout may live in a folder of any name.
PYTHON ?= python3
BIN := .venv/bin
LINK := .collections/ansible_collections/gpufleet/ops

export AWS_EC2_METADATA_DISABLED := true

.PHONY: help install setup

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-17s %s\n", $$1, $$2}' Makefile

install: .venv/.controller ## Set up for your own cluster; installs none of the lab
	@mkdir -p $(dir $(LINK))
	@ln -sfn ../../.. $(LINK)

setup: install .venv/.checks ## Set up the checks and the lab as well
	bin/lab setup

.venv/.controller: requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	@touch $@

.venv/.checks: tests/requirements.txt .venv/.controller
	$(BIN)/python -m pip install --quiet --requirement tests/requirements.txt
	@touch $@
