.PHONY: bench-drill bench-drill-kills

bench: bench-drill

bench-drill: setup
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.drill

# Fifty drills take minutes, so `make bench` leaves them out.
#   make bench-drill-kills KILLS_ARGS='--count 10 --seed 1 --jobs 3'
bench-drill-kills: setup
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.drill_kills $(KILLS_ARGS)
