# Each target installs what it lacks.
#
# Every profile and every set of features compiles BoringSSL again, which takes minutes. So all but
# `bench` use the dev profile and select the whole workspace.

HQRT := $(or $(CARGO_TARGET_DIR),target)/debug/hqrt
VENV := target/tools/python
OPENSSL_PREFIX := target/tools/openssl
SHELL_SCRIPTS = $(shell grep -lsE '^.!.*(/| )(ba)?sh$$' .ci/* tools/* packaging/debian/*)

.PHONY: demo test lint bench build build-tools test-tools
.NOTPARALLEL:

demo: build
	"$(HQRT)" demo

test: lint build
	cargo test --workspace --locked
	openssl=$$(tools/find-openssl $(OPENSSL_PREFIX)) && \
	    HQRT="$(HQRT)" OPENSSL="$$openssl" $(VENV)/bin/python -m pytest

lint: test-tools $(VENV)/requirements.txt
	cargo fmt --all --check
	rustfmt --edition 2021 --check quiche-patches/overlay/src/*.rs
	shellcheck $(SHELL_SCRIPTS)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/python -m mypy
	cargo clippy --workspace --all-targets --locked -- -D warnings

bench: build-tools
	cargo run --release -p hqrt-bench

.PHONY: deb
deb: build-tools
	cargo build --release --locked -p hqrt
	tools/build-deb "$(or $(CARGO_TARGET_DIR),target)/release/hqrt" target/deb

build: build-tools
	cargo build --workspace --locked

build-tools test-tools:
	@tools/dependencies $(@:-tools=)

# The copy is made last, so that an interrupted installation is tried again.
$(VENV)/requirements.txt: interop/requirements.txt | test-tools
	python3 -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	cp $< $@
