/*-------------------------------------------------------------------------
 *
 * decimals.h
 *	  Decimals as Avro has them: an unscaled integer of any length, and a scale.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CODEC_DECIMALS_H
#define CODEC_DECIMALS_H

#include "codec/decoder.h"
#include "codec/encoder.h"

/* Enough for 2,463 digits.  The work grows with the square of the length. */
#define MAX_DECIMAL_SIZE 1024
#define MAX_DECIMAL_SCALE 16383

/* "unscaled" is big-endian two's complement, and errors point to "at". */
extern JsonbValue decimal_decode(Decoder *decoder, const uint8 *at,
								 Bytes unscaled, int64 scale);

/* Of a type modifier of numeric; it may be negative. */
static inline int
scale_of_typmod(int32 typmod)
{
	return (((typmod - VARHDRSZ) & 0x7FF) ^ 1024) - 1024;
}

/* The digits that the number has after its point, as it is written. */
extern int decimal_scale_of(const JsonbValue *number);

/* In as few bytes as will do.  Nothing is rounded. */
extern bool encoder_get_decimal(Encoder *encoder, const JsonbValue *value,
								int precision, int scale, Bytes *unscaled);

#endif /* CODEC_DECIMALS_H */
