/*-------------------------------------------------------------------------
 *
 * encoder.h
 *	  What the encoders share: their output, and saying what does not fit.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_ENCODER_H
#define CODEC_ENCODER_H

#include "lib/stringinfo.h"

#include "codec/values.h"

/* One step from a value to another inside it.  It lives on the stack. */
typedef struct PathStep
{
	const struct PathStep *parent;
	const JsonbValue *name; /* of a member; or NULL */
	int index;				/* of an element; or -1 */
} PathStep;

typedef struct Encoder
{
	StringInfoData output;
	bool has_branch_marks;	   /* see avro.h */
	bool drops_unknown_fields; /* or else they do not fit */
	const char *dropped;	   /* the first of those that was not null */

	const PathStep *path; /* to the value at hand */
	int depth;
	int64 n_values;

	/* The latest misfit. */
	StringInfoData field; /* empty for the whole value */
	StringInfoData reason;
} Encoder;

extern Encoder *encoder_create(void);

/* Around each value inside another. */
extern void encoder_enter(Encoder *encoder, PathStep *step,
						  const JsonbValue *name, int index);

/* Returns its argument, for convenience. */
static inline bool
encoder_leave(Encoder *encoder, bool fits)
{
	encoder->path = encoder->path->parent;
	encoder->depth--;
	return fits;
}

/* These note that the value at hand does not fit, and return false. */
extern bool encoder_misfit(Encoder *encoder, const char *format, ...)
	pg_attribute_printf(2, 3);
extern bool encoder_expected(Encoder *encoder, const char *expected,
							 const JsonbValue *found);

/* For a member that the schema does not have; true if those are dropped. */
extern bool encoder_unknown_field(Encoder *encoder, const JsonbPair *member);

/* Raise the latest misfit.  "whole" is "payload" or "key". */
extern void encoder_report(const Encoder *encoder, const char *whole)
	__attribute__((noreturn));

/* These read the value at hand, or else note a misfit. */
extern bool encoder_get_boolean(Encoder *encoder, const JsonbValue *value,
								bool *result);
extern bool encoder_get_integer(Encoder *encoder, const JsonbValue *value,
								int64 min, int64 max, int64 *result);
extern bool encoder_get_float(Encoder *encoder, const JsonbValue *value,
							  int size, uint64 *bits);
extern bool encoder_get_utf8(Encoder *encoder, const JsonbValue *value,
							 Bytes *result);
extern bool encoder_get_bytes(Encoder *encoder, const JsonbValue *value,
							  Bytes *result);

extern void encoder_put(Encoder *encoder, Bytes bytes);
extern void encoder_put_varint(Encoder *encoder, uint64 value);
extern void encoder_put_little_endian(Encoder *encoder, uint64 value, int len);
extern void encoder_put_big_endian(Encoder *encoder, uint64 value, int len);

/* Insert it at an earlier length of the output. */
extern void encoder_insert_varint(Encoder *encoder, int offset, uint64 value);

static inline uint64
zigzag_encode(int64 value)
{
	return (uint64) value << 1 ^ (value < 0 ? PG_UINT64_MAX : 0);
}

#endif /* CODEC_ENCODER_H */
