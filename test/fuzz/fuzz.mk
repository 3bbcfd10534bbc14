# make fuzz [SECONDS=n] [SEED=n]: each libFuzzer target for that long. A failing input is kept in build/fuzz.

FUZZERS := $(patsubst test/fuzz/%.c,%,$(wildcard test/fuzz/*.c))
FUZZED := $(patsubst %,router/%.c,wal/frame wal/pgoutput wal/published_row wal/source wal/stream_names \
	dispatch/matcher cli/records cli/statements console/guard daemon/config tasks/settings \
	$(patsubst router/%.c,%,$(filter router/tasks/sinks/%,$(ROUTER_SOURCES))) \
	base/stop base/event base/backoff base/address base/buffer base/clock base/condition base/error \
	base/ini base/json base/log base/memory base/text)

.PHONY: $(FUZZERS:%=fuzz/%)

fuzz:
	@bash -c 'source deploy/scripts/common.sh && need_build_packages && need_packages clang libclang-rt-dev'
	@$(MAKE) -s -j"$$(nproc)" $(FUZZERS:%=fuzz/%)

build/fuzz/%.o: %.c | $(PROTO_C)
	@mkdir -p $(@D)
	clang $(SANITIZE) -fsanitize=fuzzer-no-link $(ROUTER_FLAGS) -MMD -c -o $@ $<

$(FUZZERS:%=build/fuzz/%): build/fuzz/%: build/fuzz/test/fuzz/%.o $(call objects,fuzz,$(FUZZED))
	clang $(SANITIZE) -fsanitize=fuzzer -o $@ $^ $(ROUTER_LIBS)

$(FUZZERS:%=fuzz/%): fuzz/%: build/fuzz/%
	rm -rf $<.corpus && mkdir $<.corpus
	$< -seed=$(or $(SEED),1) -max_total_time=$(or $(SECONDS),3) -max_len=1024 -artifact_prefix=$<- \
		$<.corpus test/fuzz/seeds/$* 2>$<.log || { tail -n 40 $<.log; exit 1; }
	echo "$*: $$(tail -n 1 $<.log)"

-include $(shell find build/fuzz -name "*.d" 2>/dev/null)
