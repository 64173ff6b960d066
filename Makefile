# docs/development.md describes each target.
.PHONY: help setup lock docs lint test demo e2e bench release-records
.NOTPARALLEL:

# Packages are installed uncompiled, so Python must be free to keep what it compiles on first use.
unexport PYTHONDONTWRITEBYTECODE

help: ## list the targets
	@awk -F ':.*## ' '/^[-a-z0-9]+:.*## / {printf "make %-16s %s\n", $$1, $$2}' Makefile

setup: .venv/.installed ## build .venv, with servefit in it

.venv/.installed: requirements.txt pyproject.toml
	@scripts/setup
	@touch $@

lock: setup ## pin pyproject.toml's dependencies into both requirements files
	@scripts/lock

docs: setup ## regenerate the stack files' schema and docs/config.md
	.venv/bin/python -m scripts.docs

lint: setup ## check style, types and imports
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache --no-logo

test: setup ## run the unit and Pulumi mock tests
	.venv/bin/pytest --ignore tests/e2e

demo: setup ## serve and load-test a small model on this machine, with llama.cpp or ENGINE=vllm
	@scripts/demo $(ENGINE)

e2e: setup ## run the tests that need the real engine or a cluster (as root, on Debian 12)
	@scripts/e2e test

bench: setup ## measure servefit itself
	.venv/bin/python -m scripts.bench.simulator
	.venv/bin/python -m scripts.bench

release-records: setup ## record what HEAD, or COMMIT=..., promises to later releases
	scripts/with-tools python -m tests.release.record $(or $(COMMIT),HEAD)
