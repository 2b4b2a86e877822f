# Every target installs what it needs: Debian packages, and Python packages into .venv.
.NOTPARALLEL:
.PHONY: build demo bench test test-cpp test-python test-install test-sanitizers test-isa lint \
	format test-races test-slow test-packages stress estimate release-check package venv clean

build:
	scripts/build.sh release

demo: package
	.venv/bin/treadle demo $(MODEL)

# A full run also draws the README's chart.
bench: package
	bench/run.sh $(or $(ARGS),--json build/bench.json --chart docs/models.svg)

test: test-cpp test-python

test-cpp:
	scripts/test_cpp.sh test

test-install:
	scripts/test_install.sh

# Idle OpenMP threads would spin on the cores that the other processes need.
test-python: package
	OMP_WAIT_POLICY=passive .venv/bin/python -m pytest \
		--numprocesses logical --maxprocesses 8 --dist worksteal $(ARGS)

test-slow: package
	scripts/build.sh test
	build/test/tests/cpp/treadle_tests --gtest_also_run_disabled_tests --gtest_filter='*.DISABLED_*'
	bench/install.sh
	.venv/bin/python -m pytest -m slow $(ARGS)

test-sanitizers:
	scripts/test_cpp.sh asan

test-races:
	scripts/test_cpp.sh tsan

test-isa:
	scripts/test_isa.sh $(ARGS)

test-packages: venv
	scripts/test_packages.sh $(ARGS)

stress: package
	scripts/stress.sh $(ARGS)

estimate:
	scripts/estimate.sh

lint: venv
	scripts/lint.sh

format: venv
	scripts/format.sh

# The checks that build in other ways come first, since they fail soonest.
release-check: lint
	scripts/test_isa.sh --all
	scripts/lint.sh --each-file
	scripts/test_cpp.sh clang
	$(MAKE) estimate test-install test-races test-packages test test-sanitizers test-slow
	scripts/test_fast_math.sh

package: venv
	scripts/package.sh

venv:
	scripts/venv.sh

clean:
	rm -rf build
