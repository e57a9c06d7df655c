/*-------------------------------------------------------------------------
 *
 * convert.h
 *	  Between PostgreSQL's values and Pulsar's: text, times and ids.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_PULSAR_CONVERT_H
#define PG_PULSAR_CONVERT_H

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "wire/bytes.h"

#define MS_TO_USECS(ms) ((int64) (ms) *1000)
#define SECS_TO_USECS(s) ((int64) (s) *USECS_PER_SEC)

static inline TimestampTz
time_after_ms(int64 ms)
{
	return GetCurrentTimestamp() + MS_TO_USECS(ms);
}

/* The result may point into the argument. */
extern Bytes utf8_from_server(const char *text, int len);
extern const char *utf8_from_cstring(const char *text);

/*
 * Never fails on its input: a byte that the database's encoding cannot hold
 * is written as \xNN.
 */
extern char *cstring_from_utf8(Bytes utf8);

static inline char *
cstring_from_utf8_string(const char *utf8)
{
	return cstring_from_utf8(bytes_from_string(utf8));
}

/* For a function that takes "format" and further arguments, as printf does. */
#define APPEND_FORMATTED(text, format)                                         \
	for (int needed = 0;; enlargeStringInfo(text, needed))                     \
	{                                                                          \
		va_list arguments;                                                     \
                                                                               \
		va_start(arguments, format);                                           \
		needed = appendStringInfoVA(text, format, arguments);                  \
		va_end(arguments);                                                     \
		if (needed == 0)                                                       \
			break;                                                             \
	}

static inline Bytes
bytes_of_buffer(const StringInfoData *buffer)
{
	return (Bytes){(const uint8_t *) buffer->data, buffer->len};
}

/* A text cut short, if need be, for quoting in an error. */
extern char *excerpt(const char *text);

/* Copies, in the current memory context. */
extern Bytes bytes_copy(Bytes bytes);
extern char *cstring_from_bytes(Bytes bytes);

extern Bytes base64_from_bytes(Bytes bytes);
/* Absent if it is not Base64.  It may be broken into lines. */
extern Bytes bytes_from_base64(Bytes text);

/* Between lists of strings and text[].  NIL is the empty array. */
extern Datum array_from_strings(List *strings);
extern List *strings_from_array(Datum array);
extern bool strings_equal(List *a, List *b);

/* Where it is in the list, or -1. */
extern int string_index(List *strings, const char *string);

/*
 * Give settings these values, each after its name, until AtEOXact_GUC() is
 * called with the result.  The list ends with NULL.
 */
extern int override_settings(const char *const *names_and_values);

/* With these, a value has the same text in every session. */
extern const char *const output_settings[];

extern Bytes bytes_of_varlena(Datum datum);
extern Datum varlena_from_bytes(Bytes bytes);

extern int64 unix_ms_from_timestamp(TimestampTz timestamp);
/* A time beyond PostgreSQL's range becomes infinity. */
extern TimestampTz timestamp_from_unix_ms(uint64 ms);

extern void random_bytes(void *buffer, size_t len);

/* A version 7 UUID: Unix milliseconds, then random bits. */
extern void uuid_generate_ordered(pg_uuid_t *uuid);
extern int64 uuid_unix_ms(const pg_uuid_t *uuid);
extern pg_uuid_t uuid_lowest_at(int64 unix_ms);

#define UUID_TEXT_SIZE 37
extern char *uuid_format(const pg_uuid_t *uuid, char text[UUID_TEXT_SIZE]);

static inline bool
uuid_equal(const pg_uuid_t *a, const pg_uuid_t *b)
{
	return memcmp(a, b, UUID_LEN) == 0;
}

#endif /* PG_PULSAR_CONVERT_H */
