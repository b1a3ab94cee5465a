# Every path is relative, so the checkout may live in a folder of any name.
# Ansible needs a quarter less CPU on a distribution's Python than on one that pyenv has built.
IS_FIT := -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell /usr/bin/python3 $(IS_FIT) 2>/dev/null && echo /usr/bin/python3 || echo python3)
JOBS ?= 2
BIN := .venv/bin
NEWEST := .lab/newest
LINK := .collections/ansible_collections/gpufleet/ops

export AWS_EC2_METADATA_DISABLED := true

.PHONY: help install checks setup demo bench test lint test-unit test-unit-with-parts test-newest test-trainkit test-integration test-long molecule docs galaxy sanity

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-17s %s\n", $$1, $$2}' Makefile

install: .venv/.controller ## Set up for your own cluster; installs none of the lab
	@mkdir -p $(dir $(LINK))
	@ln -sfn ../../.. $(LINK)

setup: checks ## Set up the checks and the lab as well
	bin/lab setup

demo: setup ## Run site.yml on the lab, with crashes and resumes
	bin/lab up
	bin/lab exec -- python3 -m tests.lab.demo

test: checks ## Set up, then run every check but those of test-long
	$(MAKE) --jobs=$(JOBS) --output-sync=target --no-print-directory test-unit-with-parts test-newest lint test-trainkit molecule
	$(MAKE) --no-print-directory test-integration

# The tests that need rclone would skip while the set-up is still under way.
test-unit-with-parts: setup
	$(BIN)/python -m pytest tests/unit

lint: checks ## Run ruff, mypy and ansible-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy -p ansible_collections.gpufleet.ops.plugins -p trainkit -p tests.lab -p tests.benchmarks -p tests.manual -m tests.mypy_keys
	PATH="$$PWD/$(BIN):$$PATH" ansible-lint

test-unit: checks ## Run the tests that need no lab
	$(BIN)/python -m pytest tests/unit

# These are slow. Quicker tests run the same code on the newest ansible-core and Python.
SIMULATIONS := dataset/test_buckets.py nccl/test_isolation.py supervisor/test_scripted_runs.py
SIMULATIONS += supervisor/test_hung_runs.py supervisor/test_stragglers.py
SIMULATIONS += supervisor/test_move_runs.py

test-newest: $(NEWEST)/.installed ## Run the same tests, less the long simulations, on the newest ansible-core
	$(NEWEST)/bin/python -m pytest tests/unit -p no:cacheprovider $(SIMULATIONS:%=--ignore=tests/unit/%)

$(NEWEST)/.installed: requirements.txt tests/requirements.txt | checks
	$(BIN)/python -m tests.lab.newest_core
	@touch $@

test-trainkit: setup ## Run the tests of trainkit, the observer and the burn, in the Python that has PyTorch
	bin/lab python -m pytest tests/trainkit --confcutdir tests/trainkit
	bin/lab python -m pytest tests/observer --confcutdir tests/observer
	bin/lab python -m pytest tests/burn --confcutdir tests/burn

test-integration: setup $(NEWEST)/.installed ## Run the tests on labs of their own, JOBS at a time
	$(BIN)/python -m pytest tests/integration --numprocesses=$(JOBS) --dist=loadgroup --no-loadscope-reorder

test-long: setup ## Run the tests on labs that are too long for CI
	$(BIN)/python -m pytest tests/integration --long -m long --numprocesses=$(JOBS) --dist=loadgroup

molecule: export LAB_DIR := .lab/molecule
molecule: setup ## Run the roles on a fresh lab, twice
	bin/lab down
	bin/lab up --nodes 2 && bin/lab exec -- molecule test; status=$$?; bin/lab down; exit $$status

docs: checks ## Write the manual's reference and finding codes from the code
	$(BIN)/python -m tests.manual

galaxy: .lab/packaging/.installed ## Run galaxy-importer and the antsibull-docs lint on the built tarball
	PATH="$$PWD/.lab/packaging/bin:$$PATH" tests/packaging/check galaxy

sanity: .lab/packaging/.installed ## Run ansible-test sanity, which needs the internet
	PATH="$$PWD/.lab/packaging/bin:$$PATH" tests/packaging/check sanity

.lab/packaging/.installed: tests/packaging/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@

bench: setup .lab/peers/.installed ## Check the speed targets against their peers; ONLY=NAME picks one
	$(BIN)/python -m tests.benchmarks $(ONLY)

.lab/peers/.installed: tests/benchmarks/requirements.txt tests/benchmarks/requirements-node.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --upgrade --target .lab/peers --requirement $<
	$(BIN)/python -m pip install --quiet --no-compile --upgrade --target .lab/peers/node --requirement $(word 2,$^)
	@touch $@

checks: install .venv/.checks

.venv/.controller: requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	@touch $@

.venv/.checks: tests/requirements.txt .venv/.controller
	$(BIN)/python -m pip install --quiet --requirement tests/requirements.txt
	@touch $@
