/*-------------------------------------------------------------------------
 *
 * decoder.h
 *	  What the decoders share: a cursor over a payload, and its limits.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_DECODER_H
#define CODEC_DECODER_H

#include "codec/values.h"

typedef struct Decoder
{
	const char *format; /* such as "Avro", for errors */
	const uint8 *start; /* from which errors count bytes */
	const uint8 *next;
	const uint8 *end;

	bool marks_branches;	  /* see avro.h */
	bool keeps_negative_zero; /* of Avro, as the string "-0" */

	/* What the result has taken so far. */
	int depth;
	int64 n_values;
	int64 text_size;
} Decoder;

extern Decoder decoder_create(const char *format, Bytes payload);

/* Raise the data exception of a payload that is damaged at this byte. */
extern void decoder_fail(const Decoder *decoder, const uint8 *at,
						 const char *format, ...) pg_attribute_printf(3, 4)
	__attribute__((noreturn));

static inline size_t
decoder_remaining(const Decoder *decoder)
{
	return decoder->end - decoder->next;
}

/* Go on within these bytes, which are part of the payload. */
static inline void
decoder_seek(Decoder *decoder, Bytes part)
{
	decoder->next = part.data;
	decoder->end = part.data + part.len;
}

extern Bytes decoder_take(Decoder *decoder, uint64 len);
extern uint64 decoder_varint(Decoder *decoder);
extern uint64 decoder_little_endian(Decoder *decoder, int len);
extern int64 decoder_signed_big_endian(Decoder *decoder, int len);
extern void decoder_expect_end(const Decoder *decoder);

static inline int64
zigzag_decode(uint64 coded)
{
	return (int64) ((coded >> 1) ^ (0 - (coded & 1)));
}

/* Around each container. */
extern void decoder_enter(Decoder *decoder);

static inline void
decoder_leave(Decoder *decoder)
{
	decoder->depth--;
}

/* Before memory is allocated for so many values, or so much text. */
extern void decoder_add_values(Decoder *decoder, uint64 n_values);
extern void decoder_add_text(Decoder *decoder, size_t size);

/* These take parts of the payload, and count their text. */
extern JsonbValue decoder_string(Decoder *decoder, Bytes utf8);
extern JsonbValue decoder_bytes(Decoder *decoder, Bytes bytes);

/* Fail unless it is UTF-8, in which a NUL is allowed. */
extern void decoder_check_utf8(const Decoder *decoder, Bytes text);

extern JsonbValue float_value_from_bits(uint32 bits);
extern JsonbValue double_value_from_bits(uint64 bits);

#endif /* CODEC_DECODER_H */
