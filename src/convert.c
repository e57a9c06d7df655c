/*-------------------------------------------------------------------------
 *
 * convert.c
 *	  Between PostgreSQL's values and Pulsar's: text, times and ids.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "common/base64.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "compat.h"
#include "convert.h"

#define UNIX_EPOCH_OFFSET_MS                                                   \
	((int64) (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * SECS_PER_DAY * 1000)
#define UUID_TIME_BYTES 6
#define EXCERPT_BYTES 200

Bytes
utf8_from_server(const char *text, int len)
{
	const char *converted = pg_server_to_any(text, len, PG_UTF8);

	return (Bytes){(const uint8_t *) converted,
				   converted == text ? len : strlen(converted)};
}

const char *
utf8_from_cstring(const char *text)
{
	return pg_server_to_any(text, strlen(text), PG_UTF8);
}

/* Append as much as the database's encoding can hold; return how much. */
static int
append_convertible(StringInfo text, const char *utf8, int len)
{
	int encoding = GetDatabaseEncoding();
	Oid conversion = InvalidOid;
	int room;

	len = pg_encoding_verifymbstr(PG_UTF8, utf8, len);
	if (encoding == PG_UTF8 || encoding == PG_SQL_ASCII)
	{
		appendBinaryStringInfo(text, utf8, len);
		return len;
	}

	conversion = FindDefaultConversionProc(PG_UTF8, encoding);
	if (len == 0 || !OidIsValid(conversion))
		return 0;
	room = len * MAX_CONVERSION_GROWTH + 1;
	enlargeStringInfo(text, room);
	len = pg_do_encoding_conversion_buf(
		conversion, PG_UTF8, encoding, (unsigned char *) utf8, len,
		(unsigned char *) text->data + text->len, room, true);
	text->len += strlen(text->data + text->len);
	return len;
}

char *
cstring_from_utf8(Bytes utf8)
{
	const char *next = (const char *) utf8.data;
	size_t left = utf8.len;
	StringInfoData text;

	if (GetDatabaseEncoding() == PG_UTF8 &&
		pg_verify_mbstr(PG_UTF8, next, left, true))
		return pnstrdup(next, left);

	initStringInfo(&text);
	while (left > 0)
	{
		/* In short stretches, lest many escapes take quadratic time. */
		int done = append_convertible(&text, next, Min(left, 256));

		if (done == 0)
		{
			appendStringInfo(&text, "\\x%02x", (unsigned char) *next);
			done = 1;
		}
		next += done;
		left -= done;
	}
	return text.data;
}

char *
excerpt(const char *text)
{
	int len = strlen(text);

	return len <= EXCERPT_BYTES
			   ? pstrdup(text)
			   : psprintf("%.*s...", pg_mbcliplen(text, len, EXCERPT_BYTES),
						  text);
}

Bytes
bytes_copy(Bytes bytes)
{
	if (bytes.data != NULL)
		bytes.data = memcpy(palloc(bytes.len), bytes.data, bytes.len);
	return bytes;
}

char *
cstring_from_bytes(Bytes bytes)
{
	return pnstrdup(bytes.data ? (const char *) bytes.data : "", bytes.len);
}

Bytes
base64_from_bytes(Bytes bytes)
{
	int room = pg_b64_enc_len(bytes.len);
	char *text = palloc(room);

	return (Bytes){
		(const uint8_t *) text,
		pg_b64_encode((const void *) bytes.data, bytes.len, text, room)};
}

Bytes
bytes_from_base64(Bytes text)
{
	char *joined = palloc(text.len);
	void *bytes = palloc(text.len);
	int len = 0;

	for (size_t i = 0; i < text.len; i++)
		if (text.data[i] != '\n' && text.data[i] != '\r')
			joined[len++] = text.data[i];
	len = pg_b64_decode(joined, len, bytes, len);
	pfree(joined);
	return len < 0 ? (Bytes){0} : (Bytes){bytes, len};
}

Datum
array_from_strings(List *strings)
{
	Datum *texts = palloc(sizeof(Datum) * list_length(strings));
	ListCell *cell;

	foreach(cell, strings)
		texts[foreach_current_index(cell)] = CStringGetTextDatum(lfirst(cell));
	return PointerGetDatum(construct_array(texts, list_length(strings), TEXTOID,
										   -1, false, TYPALIGN_INT));
}

List *
strings_from_array(Datum array)
{
	List *strings = NIL;
	Datum *texts;
	int n_texts;

	deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false,
					  TYPALIGN_INT, &texts, NULL, &n_texts);
	for (int i = 0; i < n_texts; i++)
		strings = lappend(strings, TextDatumGetCString(texts[i]));
	return strings;
}

bool
strings_equal(List *a, List *b)
{
	bool are_equal = list_length(a) == list_length(b);

	for (int i = 0; are_equal && i < list_length(a); i++)
		are_equal = strcmp(list_nth(a, i), list_nth(b, i)) == 0;
	return are_equal;
}

int
string_index(List *strings, const char *string)
{
	ListCell *cell;

	foreach(cell, strings)
		if (strcmp(lfirst(cell), string) == 0)
			return foreach_current_index(cell);
	return -1;
}

const char *const output_settings[] = {"DateStyle",
									   "ISO, MDY",
									   "IntervalStyle",
									   "postgres",
									   "TimeZone",
									   "UTC",
									   "bytea_output",
									   "hex",
									   "extra_float_digits",
									   "1",
									   NULL};

int
override_settings(const char *const *next)
{
	int nest_level = NewGUCNestLevel();

	for (; *next != NULL; next += 2)
		if (strcmp(GetConfigOption(next[0], false, false), next[1]) != 0)
			(void) set_config_option(next[0], next[1], PGC_USERSET,
									 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
									 false);
	return nest_level;
}

Bytes
bytes_of_varlena(Datum datum)
{
	struct varlena *value = PG_DETOAST_DATUM_PACKED(datum);

	return (Bytes){(const uint8_t *) VARDATA_ANY(value),
				   VARSIZE_ANY_EXHDR(value)};
}

Datum
varlena_from_bytes(Bytes bytes)
{
	return PointerGetDatum(cstring_to_text_with_len(
		bytes.data ? (const char *) bytes.data : "", bytes.len));
}

int64
unix_ms_from_timestamp(TimestampTz timestamp)
{
	/* Round down on both sides of PostgreSQL's epoch. */
	return timestamp / 1000 - (timestamp % 1000 < 0) + UNIX_EPOCH_OFFSET_MS;
}

TimestampTz
timestamp_from_unix_ms(uint64 ms)
{
	if (ms >= (uint64) unix_ms_from_timestamp(END_TIMESTAMP))
		return DT_NOEND;
	return MS_TO_USECS((int64) ms - UNIX_EPOCH_OFFSET_MS);
}

pg_uuid_t
uuid_lowest_at(int64 unix_ms)
{
	pg_uuid_t uuid = {{0}};

	unix_ms = Max(unix_ms, 0);
	for (int i = UUID_TIME_BYTES - 1; i >= 0; i--, unix_ms >>= 8)
		uuid.data[i] = unix_ms & 0xFF;
	return uuid;
}

int64
uuid_unix_ms(const pg_uuid_t *uuid)
{
	int64 unix_ms = 0;

	for (int i = 0; i < UUID_TIME_BYTES; i++)
		unix_ms = unix_ms << 8 | uuid->data[i];
	return unix_ms;
}

void
random_bytes(void *buffer, size_t len)
{
	if (!pg_strong_random(buffer, len))
		ereport(ERROR, (errcode(ERRCODE_INTERNAL_ERROR),
						errmsg("could not generate random values")));
}

/* Each call of the generator costs about as much as the rest of a send. */
static const uint8 *
take_random_tail(void)
{
	static uint8 tails[64][UUID_LEN - UUID_TIME_BYTES];
	static int n_left;
	static int drawn_by; /* a child must not use its parent's */

	if (n_left == 0 || drawn_by != MyProcPid)
	{
		random_bytes(tails, sizeof(tails));
		n_left = lengthof(tails);
		drawn_by = MyProcPid;
	}
	return tails[--n_left];
}

void
uuid_generate_ordered(pg_uuid_t *uuid)
{
	*uuid = uuid_lowest_at(unix_ms_from_timestamp(GetCurrentTimestamp()));
	memcpy(uuid->data + UUID_TIME_BYTES, take_random_tail(),
		   UUID_LEN - UUID_TIME_BYTES);
	uuid->data[6] = (uuid->data[6] & 0x0F) | 0x70; /* version */
	uuid->data[8] = (uuid->data[8] & 0x3F) | 0x80; /* variant */
}

/* Unlike uuid_out, this allocates nothing. */
char *
uuid_format(const pg_uuid_t *uuid, char text[UUID_TEXT_SIZE])
{
	char *next = text;

	for (int i = 0; i < UUID_LEN; i++)
	{
		if (i == 4 || i == 6 || i == 8 || i == 10)
			*next++ = '-';
		next += hex_encode((const char *) &uuid->data[i], 1, next);
	}
	*next = '\0';
	return text;
}
