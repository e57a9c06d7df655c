EXTENSION = pg_pulsar
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'$$/\1/p" extension.control)

PG_CONFIG ?= pg_config
PKG_CONFIG ?= pkg-config
PROTOC ?= $(if $(shell command -v protoc-c),protoc-c,protoc)

# What the build needs, as pkg-config name and Debian package.
LIBRARIES = libuv:libuv1-dev libprotobuf-c:libprotobuf-c-dev liblz4:liblz4-dev \
	libzstd:libzstd-dev zlib:zlib1g-dev snappy:libsnappy-dev openssl:libssl-dev \
	libcurl:libcurl4-openssl-dev json-c:libjson-c-dev libpq:libpq-dev
LIBRARY_NAMES = $(foreach library,$(LIBRARIES),$(firstword $(subst :, ,$(library))))
LIBRARY_CFLAGS := $(shell $(PKG_CONFIG) --cflags $(LIBRARY_NAMES) 2>/dev/null)
LIBRARY_LIBS := $(shell $(PKG_CONFIG) --libs $(LIBRARY_NAMES) 2>/dev/null)

PGXS := $(shell $(PG_CONFIG) --pgxs 2>/dev/null)
ifeq ($(wildcard $(PGXS)),)
$(error "$(PG_CONFIG)" leads to no PostgreSQL development files: install the package postgresql-server-dev-N for your version N, or set PG_CONFIG)
endif

PROTOCOL = build/wire/pulsar.pb-c
SOURCES = $(wildcard src/*.c src/*/*.c src/*/*/*.c)

MODULE_big = pg_pulsar
OBJS = $(SOURCES:.c=.o) $(PROTOCOL).o
UPDATES = $(notdir $(wildcard sql/upgrade/*--*))
DATA_built = $(patsubst %,build/pg_pulsar--%.sql,$(EXTVERSION) $(UPDATES))
PG_CPPFLAGS = -Isrc -Ibuild $(LIBRARY_CFLAGS) -DPG_PULSAR_VERSION='"$(EXTVERSION)"'
SHLIB_LINK = $(LIBRARY_LIBS) -lm -Wl,--version-script=src/exports.map
EXTRA_CLEAN = build pg_pulsar.control $(OBJS:.o=.d)

# The JIT has nothing to gain from inlining this code.
override with_llvm = no
NO_INSTALLCHECK = 1

include $(PGXS)

all: pg_pulsar.control

pg_pulsar.control: extension.control
	cp $< $@

build/pg_pulsar--$(EXTVERSION).sql: $(sort $(wildcard sql/install/*.sql)) | build/wire
	cat $^ > $@

.SECONDEXPANSION:
build/pg_pulsar--%.sql: $$(sort $$(wildcard sql/upgrade/$$*/*.sql)) | build/wire
	cat $^ > $@

$(PROTOCOL).c: src/wire/pulsar.proto | build/wire prerequisites
	$(PROTOC) --proto_path=src/wire --c_out=build/wire $<

$(PROTOCOL).h: $(PROTOCOL).c ;

build/wire:
	mkdir -p $@

$(OBJS): | $(PROTOCOL).h prerequisites
$(OBJS): override CFLAGS += -MMD -MP
-include $(OBJS:.o=.d)

prerequisites:
	@missing=; \
	test -f '$(includedir_server)/postgres.h' || missing="$$missing postgresql-server-dev-$(MAJORVERSION)"; \
	command -v $(PROTOC) >/dev/null && command -v protoc-gen-c >/dev/null || missing="$$missing protobuf-c-compiler"; \
	if command -v $(PKG_CONFIG) >/dev/null; then \
		for library in $(LIBRARIES); do \
			$(PKG_CONFIG) --exists $${library%:*} || missing="$$missing $${library#*:}"; \
		done; \
	else missing="$$missing pkg-config"; fi; \
	test -z "$$missing" || { echo "pg_pulsar needs these packages (as Debian and Ubuntu name them):$$missing" >&2; exit 1; }

installcheck:
	DESTDIR='$(DESTDIR)' test/installcheck '$(PG_CONFIG)'

ARCHIVE = $(EXTENSION)-$(EXTVERSION)

# For PGXN, of what is committed.
dist: | build/wire
	git archive --prefix=$(ARCHIVE)/ --output=build/$(ARCHIVE).zip HEAD

DEBIAN_ORIGINAL = pg-pulsar_$(EXTVERSION).orig.tar.gz

# The Debian source package, likewise.
dsc:
	rm -rf build/debian
	mkdir -p build/debian
	git archive --prefix=$(ARCHIVE)/ --output=build/debian/$(DEBIAN_ORIGINAL) HEAD
	cd build/debian && tar -xf $(DEBIAN_ORIGINAL) && dpkg-source --build $(ARCHIVE)

deb: dsc
	cd build/debian/$(ARCHIVE) && unset MAKEFLAGS MAKELEVEL && \
		pg_buildext updatecontrol && dpkg-buildpackage --build=binary --no-sign

include test/standalone.mk

C_FILES = $(wildcard src/*.[ch] src/*/*.[ch] src/*/*/*.[ch] test/*/*.[ch])
TIDY_TARGETS = $(addprefix tidy/,$(filter %.c,$(C_FILES)))

# The steps that the static analyzer may take in one function; this is clang's default.
ANALYZER_NODES = 225000

lint-c: $(TIDY_TARGETS)
	clang-format --dry-run --Werror $(C_FILES)

$(TIDY_TARGETS): tidy/%: $(PROTOCOL).h
	@clang-tidy --quiet $* -- $(PG_CPPFLAGS) -D_GNU_SOURCE -Itest -isystem '$(includedir_server)' \
		-Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES) 2>&1 | \
		{ ! grep -v ' generated\.$$'; }

check-includes:
	@scripts/check-includes

format:
	@clang-format -i $(C_FILES)

.PHONY: prerequisites installcheck dist dsc deb lint-c check-includes format $(TIDY_TARGETS)
