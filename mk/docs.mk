.PHONY: docs experiments check-docs

docs: setup experiments
	$(BIN)/python -m tools.reference > docs/reference.md

experiments: setup
	$(BIN)/python -m tools.experiments

check-docs: setup
	$(BIN)/python -m tools.reference | diff docs/reference.md - || { echo 'Run `make docs`.'; exit 1; }
	$(BIN)/python -m tools.experiments --check
