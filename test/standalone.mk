# Programs that run the code which needs no PostgreSQL, under the sanitizers.

STANDALONE_SOURCES = $(wildcard src/wire/*.c src/client/*.c) $(PROTOCOL).c
STANDALONE_CFLAGS = -g -O1 -Wall -Wextra -Wno-unused-parameter $(COPT) -D_GNU_SOURCE \
	-fsanitize=address,undefined -fno-sanitize-recover=all $(PG_CPPFLAGS) -Itest

UNIT_TESTS = $(wildcard test/unit/test_*.c)
UNIT_SUPPORT = $(filter-out $(UNIT_TESTS),$(wildcard test/unit/*.c))
UNIT_OBJS = $(patsubst %.c,build/sanitized/%.o,$(STANDALONE_SOURCES) $(UNIT_SUPPORT))

unit: $(patsubst test/unit/%.c,build/unit/%,$(UNIT_TESTS))

build/sanitized/%.o: %.c | $(PROTOCOL).h
	@mkdir -p $(@D)
	$(CC) $(STANDALONE_CFLAGS) -MMD -MP -c -o $@ $<

build/sanitized/libunit.a: $(UNIT_OBJS)
	rm -f $@ && $(AR) rcs $@ $^

build/unit/%: build/sanitized/test/unit/%.o build/sanitized/libunit.a
	@mkdir -p $(@D)
	$(CC) $(STANDALONE_CFLAGS) -o $@ $^ $(LIBRARY_LIBS) -lcmocka

-include $(wildcard build/sanitized/*/*/*.d)

.PHONY: unit
