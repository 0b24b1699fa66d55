.PHONY: bench-states bench-contents

bench: bench-states bench-contents

bench-states: setup .venv-frameworks/.installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.states --torch-python $(FRAMEWORKS)/bin/python

bench-contents: setup .venv-frameworks/.installed
	$(BIN)/python -m benchmarks.contents --torch-python $(FRAMEWORKS)/bin/python
