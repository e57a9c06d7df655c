# Programs that run the code which needs no PostgreSQL, under the sanitizers.

SANITIZERS = -fsanitize=address,undefined -fno-sanitize-recover=all
STANDALONE_SOURCES = $(filter-out src/wire/checksum.c,$(wildcard src/wire/*.c src/client/*.c)) \
	$(PROTOCOL).c \
	$(wildcard src/relay/machine/*.c src/relay/witness/*.c) \
	$(addprefix src/store/,record.c message_id.c)
CHECKED_CFLAGS = -g -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers \
	$(COPT) -D_GNU_SOURCE -DUSE_ASSERT_CHECKING $(PG_CPPFLAGS) -Itest
STANDALONE_CFLAGS = -O1 $(CHECKED_CFLAGS) $(SANITIZERS)

build/sanitized/%.o: %.c | $(PROTOCOL).h
	@mkdir -p $(@D)
	$(CC) $(STANDALONE_CFLAGS) -MMD -MP -c -o $@ $<

UNIT_TESTS = $(wildcard test/unit/test_*.c)
UNIT_SUPPORT = $(filter-out $(UNIT_TESTS),$(wildcard test/unit/*.c))
UNIT_OBJS = $(patsubst %.c,build/sanitized/%.o,$(STANDALONE_SOURCES) $(UNIT_SUPPORT))

unit: $(patsubst test/unit/%.c,build/unit/%,$(UNIT_TESTS))

build/sanitized/libunit.a: $(UNIT_OBJS)
	rm -f $@ && $(AR) rcs $@ $^

build/unit/%: build/sanitized/test/unit/%.o build/sanitized/libunit.a
	@mkdir -p $(@D)
	$(CC) $(STANDALONE_CFLAGS) -o $@ $^ $(LIBRARY_LIBS) -lcmocka

# These are compiled with PostgreSQL's headers, and linked with stand-ins for its functions.
# The linker drops what the simulation never calls, so that needs no stand-ins.
SIMULATED_RELAY = $(addprefix src/relay/send/,acknowledging.c blocked.c delivery.c journal_loop.c \
		journal_scanner.c linger.c pace.c topic_order.c) \
	$(addprefix src/relay/receive/,ack_commands.c acks.c activity.c partition_consumer.c prefetch.c \
		receiver_queue.c reservation.c subscription.c topic_reader.c) \
	src/relay/loop/broker_errors.c src/relay/txn/verify_commit.c
SIMULATION_SOURCES = $(wildcard test/simulation/*.c src/relay/machine/*.c src/relay/witness/*.c) \
	$(addprefix src/wire/,address.c arena.c bytes.c spans.c utf8.c) src/store/message_id.c \
	$(SIMULATED_RELAY)
SIMULATION_LDFLAGS = -Wl,--gc-sections -lm
SIMULATION_OBJS = $(SIMULATION_SOURCES:%.c=build/sanitized/%.o)
FAST_SIMULATION_OBJS = $(SIMULATION_SOURCES:%.c=build/optimized/%.o)

$(SIMULATION_OBJS) $(FAST_SIMULATION_OBJS): CHECKED_CFLAGS += -isystem '$(includedir_server)' -ffunction-sections
$(foreach kind,sanitized optimized,$(SIMULATED_RELAY:%.c=build/$(kind)/%.o)): \
	CHECKED_CFLAGS += -Wno-sign-compare

simulation: build/simulation

build/simulation: $(SIMULATION_OBJS)
	$(CC) $(STANDALONE_CFLAGS) -o $@ $^ $(SIMULATION_LDFLAGS)

# For long runs: the same schedules, with assertions but no sanitizers.
fast-simulation: build/fast-simulation

build/optimized/%.o: %.c | $(PROTOCOL).h
	@mkdir -p $(@D)
	$(CC) -O2 -flto=auto $(CHECKED_CFLAGS) -MMD -MP -c -o $@ $<

build/fast-simulation: $(FAST_SIMULATION_OBJS)
	$(CC) -O2 -flto=auto $(CHECKED_CFLAGS) -o $@ $^ $(SIMULATION_LDFLAGS)

# libFuzzer comes with clang, which has to compile all that it is to explore.
CLANG_FOR_FUZZING ?= clang
FUZZ_TARGETS = $(wildcard test/fuzz/fuzz_*.c)
FUZZ_SUPPORT = $(filter-out $(FUZZ_TARGETS),$(wildcard test/fuzz/*.c)) test/unit/crc32c.c
FUZZ_OBJS = $(patsubst %.c,build/fuzzable/%.o, \
	$(filter-out src/client/%,$(STANDALONE_SOURCES)) src/client/received_entry.c $(FUZZ_SUPPORT))

# The codecs need PostgreSQL's functions, so their targets are modules for a server to load.
CODEC_TARGETS = $(wildcard test/fuzz_codecs/fuzz_*.c)
CODEC_OBJS = $(patsubst %.c,build/fuzzable/%.o, \
	$(wildcard src/codec/*.c) src/convert.c src/settings.c test/fuzz_codecs/codec_target.c)
$(CODEC_OBJS) $(CODEC_TARGETS:%.c=build/fuzzable/%.o): \
	CHECKED_CFLAGS += -isystem '$(includedir_server)' -Wno-sign-compare -fno-strict-aliasing

fuzz: $(patsubst test/fuzz/%.c,build/fuzz/%,$(FUZZ_TARGETS)) \
	$(patsubst test/fuzz_codecs/%.c,build/fuzz/%.so,$(CODEC_TARGETS)) build/fuzz/sample.descriptors

# ASan's library has idle hooks with the names of libFuzzer's, which must not take their place.
build/fuzz/%.so: build/fuzzable/test/fuzz_codecs/%.o $(CODEC_OBJS) $(FUZZ_OBJS)
	@mkdir -p $(@D)
	$(CLANG_FOR_FUZZING) -shared -Wl,-Bsymbolic -o $@ $^ $(LIBRARY_LIBS) -lstdc++ -lm \
		$$($(CLANG_FOR_FUZZING) -print-file-name=libclang_rt.fuzzer_no_main-$$(uname -m).a)

build/fuzz/sample.descriptors: test/fuzz_codecs/sample.proto
	@mkdir -p $(@D)
	$(PROTOC) --proto_path=$(<D) --descriptor_set_out=$@ $<

# PostgreSQL's headers may be configured for GCC, whose printf attribute clang does not know.
build/fuzzable/%.o: %.c | $(PROTOCOL).h
	@mkdir -p $(@D)
	$(CLANG_FOR_FUZZING) $(STANDALONE_CFLAGS) -Wno-ignored-attributes -fsanitize=fuzzer-no-link \
		-fPIC -MMD -MP -c -o $@ $<

build/fuzz/%: build/fuzzable/test/fuzz/%.o $(FUZZ_OBJS)
	@mkdir -p $(@D)
	$(CLANG_FOR_FUZZING) $(STANDALONE_CFLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBRARY_LIBS)

-include $(wildcard $(foreach depth,*/* */*/* */*/*/*,build/*/$(depth).d))

.PHONY: unit simulation fast-simulation fuzz
