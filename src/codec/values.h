/*-------------------------------------------------------------------------
 *
 * values.h
 *	  Making and taking apart the values of jsonb.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_VALUES_H
#define CODEC_VALUES_H

#include "utils/jsonb.h"

#include "wire/bytes.h"

/*
 * Values that are read have their containers as jbvBinary.  Those that are
 * made have them as jbvArray and jbvObject, ready for JsonbValueToJsonb().
 */

/* What one message may hold, in either direction. */
#define MAX_VALUES 5000000
#define MAX_DEPTH 1000

/* For "%.*s". */
#define STRING_ARGUMENTS(value) (value)->val.string.len, (value)->val.string.val

static inline bool
is_object(const JsonbValue *value)
{
	return value != NULL && value->type == jbvBinary &&
		   JsonContainerIsObject(value->val.binary.data);
}

static inline bool
is_array(const JsonbValue *value)
{
	return value != NULL && value->type == jbvBinary &&
		   JsonContainerIsArray(value->val.binary.data);
}

static inline bool
is_string(const JsonbValue *value)
{
	return value != NULL && value->type == jbvString;
}

static inline int
container_size(const JsonbValue *container)
{
	return JsonContainerSize(container->val.binary.data);
}

static inline Bytes
string_bytes(const JsonbValue *string)
{
	return (Bytes){(const uint8_t *) string->val.string.val,
				   string->val.string.len};
}

static inline char *
string_copy(const JsonbValue *string)
{
	return pnstrdup(string->val.string.val, string->val.string.len);
}

extern JsonbValue *root_value(Jsonb *jsonb);

/* Such as "an array", for errors. */
extern const char *value_kind_name(const JsonbValue *value);

/* False for any other kind of value, and for NULL. */
extern bool string_equals(const JsonbValue *value, const char *text);

/* NULL if there is none, or if "object" is something else. */
extern JsonbValue *find_member(const JsonbValue *object, const char *name);

extern JsonbIterator *iterate(const JsonbValue *container);
extern bool next_element(JsonbIterator **iterator, JsonbValue *element);
extern bool next_member(JsonbIterator **iterator, JsonbPair *member);

/* Its digits, with no exponent and no zeroes at the end of its fraction. */
extern char *number_text(const JsonbValue *number);

/* False unless it is a whole number in this range. */
extern bool value_to_integer(const JsonbValue *value, int64 min, int64 max,
							 int64 *result);

/* Bytes are strings in the form of bytea, and this returns absent for others.
 */
extern Bytes value_to_bytes(const JsonbValue *value);

extern JsonbValue string_value(const char *text);
extern JsonbValue boolean_value(bool boolean);
extern JsonbValue numeric_value(Datum numeric);
extern JsonbValue integer_value(int64 integer);
extern JsonbValue number_value(const char *text);
extern JsonbValue float_value(float4 number);
extern JsonbValue double_value(float8 number);
extern JsonbValue bytes_value(Bytes bytes);
extern JsonbValue array_value(JsonbValue *elements, int n_elements);

/* The pairs must be in the order that sort_pairs() gives. */
extern JsonbValue object_value(JsonbPair *pairs, int n_pairs);

/*
 * Put pairs in the order in which jsonb stores them, and return how many are
 * left: of those with one key, only the last.  Each one's "order" is set to
 * where it was.
 */
extern int sort_pairs(JsonbPair *pairs, int n_pairs);

/* From a value that was read, one as if it had been made. */
extern JsonbValue unpacked_value(const JsonbValue *value);

#endif /* CODEC_VALUES_H */
