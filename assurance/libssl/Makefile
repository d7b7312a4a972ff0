# Builds BoringSSL's own test programs under target/assure/libssl/VARIANT/.
#
#   make -C assurance/libssl trees           stock/tree and patched/tree, and nothing compiled
#   make -C assurance/libssl VARIANT         bssl_shim and handshaker
#   make -C assurance/libssl VARIANT GOALS=ssl_test
#
# The sanitized variant also has the goals canary, rules (the tests of boringssl-patches),
# fuzz-extension, fuzz-ticket and fuzz-dtls. `run`, beside this file, builds and runs them all.
#
# stock      links the libssl that boring-sys built.
# patched    links the libssl that boringssl-patches built, which is the one that we ship.
# sanitized  compiles the patched libssl again: ASan, UBSan, asserts and libFuzzer's counters.
#
# TREE=/FOLDER takes the sources from there instead, and builds in VARIANT-scratch/.

HERE := $(patsubst %/,%,$(dir $(abspath $(lastword $(MAKEFILE_LIST)))))
ROOT := $(abspath $(HERE)/../..)
OUT := $(ROOT)/target/assure/libssl
FROM_CARGO := $(OUT)/cargo
GOALS := bssl_shim handshaker
# Cargo and rustc would look for make's job server, and complain.
PYTHON := MAKEFLAGS= python3

ifndef VARIANT

# Folders are listed too, since removing a file changes only its folder.
layer = $(shell find $(ROOT)/$1/overlay $(ROOT)/$1/series 2>/dev/null)

.PHONY: trees stock patched sanitized
trees: $(OUT)/patched.stamp

stock patched sanitized: trees
	@$(MAKE) --no-print-directory -f $(HERE)/Makefile VARIANT=$@ $(GOALS)

# A stamp has the time at which its step began, so that an edit made meanwhile is not missed.
assemble = mkdir -p $(OUT) && touch $@.$$$$ && $(PYTHON) $(HERE)/assemble.py $1 $(OUT) && \
    mv $@.$$$$ $@

$(OUT)/cargo.stamp: $(ROOT)/Cargo.lock $(ROOT)/boringssl-patches/build.rs \
    $(call layer,boringssl-patches)
	@$(call assemble,cargo)

$(OUT)/patched.stamp: $(OUT)/cargo.stamp $(call layer,assurance/runner)
	@$(call assemble,patched)

else

INTO := $(OUT)/$(VARIANT)$(if $(TREE),-scratch)
TREE := $(OUT)/$(if $(filter stock,$(VARIANT)),stock,patched)/tree
GTEST := third_party/googletest
objects = $(patsubst %,$(INTO)/objects/%.o,$(basename $1))

# A build of the whole workspace has the benchmarks' algorithms, which resize internal structures.
FLAGS := -w -fPIC -fno-strict-aliasing -I$(TREE)/include -DHQRT_BENCHMARK_ALGORITHMS
LIBRARIES := $(FROM_CARGO)/libcrypto.a $(FROM_CARGO)/liboqs.a

ifeq ($(VARIANT),sanitized)
CXX := clang++
SANITIZERS := -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all
FLAGS += $(SANITIZERS) -gline-tables-only -fno-omit-frame-pointer
# libssl parses and allocates through these parts of libcrypto. The rest is as Cargo built it.
LIBSSL := $(call objects,crypto/bytestring/cbb.cc crypto/bytestring/cbs.cc crypto/mem.cc \
    $(filter-out %_test.cc,$(patsubst $(TREE)/%,%,$(wildcard $(TREE)/ssl/*.cc))))
$(LIBSSL): FLAGS += -O1 -fsanitize=fuzzer-no-link -fno-exceptions -fno-rtti \
    -DBORINGSSL_IMPLEMENTATION -DHQRT_TEST_HOOKS -I$(FROM_CARGO)/include
else
# Clang compiles the tests in half of GCC's time.
CXX := $(if $(shell command -v clang++),clang++,$(CXX))
FLAGS += -DNDEBUG
LIBSSL := $(FROM_CARGO)/$(if $(filter stock,$(VARIANT)),libssl.a,libhqrt_ssl.a)
endif

SHIM := $(call objects,$(filter-out %/bssl_shim.cc %/handshaker.cc, \
    $(patsubst $(TREE)/%,%,$(wildcard $(TREE)/ssl/test/*.cc))))
SSL_TEST := $(call objects,ssl/span_test.cc ssl/ssl_c_test.c ssl/ssl_internal_test.cc \
    ssl/ssl_test.cc $(addprefix crypto/test/,abi_test.cc file_util.cc gtest_main.cc test_util.cc) \
    $(GTEST)/googletest/src/gtest-all.cc $(GTEST)/googlemock/src/gmock-all.cc)
$(SSL_TEST): FLAGS += $(foreach part,googletest googlemock, \
    -I$(TREE)/$(GTEST)/$(part) -I$(TREE)/$(GTEST)/$(part)/include)
# The test of calling conventions is for libcrypto's assembly, and needs some of its own.
$(call objects,crypto/test/abi_test.cc crypto/test/gtest_main.cc): FLAGS += -DOPENSSL_NO_ASM

FUZZERS := fuzz-extension fuzz-ticket fuzz-dtls
PROGRAMS := bssl_shim handshaker ssl_test canary $(FUZZERS)
.PHONY: $(PROGRAMS) rules
$(PROGRAMS) rules: %: $(INTO)/%

$(INTO)/bssl_shim: $(call objects,ssl/test/bssl_shim.cc) $(SHIM)
$(INTO)/handshaker: $(call objects,ssl/test/handshaker.cc) $(SHIM)
$(INTO)/ssl_test: $(SSL_TEST)
$(INTO)/canary: $(call objects,canary.cc)
$(addprefix $(INTO)/,$(FUZZERS)): $(INTO)/fuzz-%: $(call objects,fuzz/peers.cc fuzz/%.cc)
$(addprefix $(INTO)/,$(FUZZERS)): private SANITIZERS += -fsanitize=fuzzer -Wl,--wrap=RAND_bytes

$(addprefix $(INTO)/,$(PROGRAMS)): $(LIBSSL) $(LIBRARIES)
	@echo "link $@"
	@$(CXX) $(SANITIZERS) -pthread -o $@.new $(filter-out $(LIBSSL) $(LIBRARIES),$^) \
	    $(LIBSSL) $(LIBRARIES) && mv $@.new $@

$(INTO)/rules: $(LIBSSL) $(LIBRARIES) \
    $(shell find $(ROOT)/boringssl-patches/src $(ROOT)/boringssl-patches/tests)
	@echo "link $@"
	@rm -f $(INTO)/libssl.a && $(AR) rcs $(INTO)/libssl.a $(LIBSSL)
	@$(PYTHON) $(HERE)/rules.py $@ $(INTO)/libssl.a -Clinker=$(CXX) -Cdefault-linker-libraries \
	    -Clink-args='$(SANITIZERS)'

$(INTO)/objects/%.o: $(TREE)/%.cc
	@mkdir -p $(@D)
	@$(CXX) -std=c++17 $(FLAGS) -MMD -MP -c $< -o $@

$(INTO)/objects/%.o: $(HERE)/%.cc
	@mkdir -p $(@D)
	@$(CXX) -std=c++17 $(FLAGS) -O1 -fno-rtti -I$(TREE) -MMD -MP -c $< -o $@

$(INTO)/objects/%.o: $(TREE)/%.c
	@mkdir -p $(@D)
	@$(CXX) -x c $(FLAGS) -MMD -MP -c $< -o $@

-include $(shell find $(INTO)/objects -name '*.d' 2>/dev/null)

endif
