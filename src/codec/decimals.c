/*-------------------------------------------------------------------------
 *
 * decimals.c
 *	  Decimals as Avro has them: an unscaled integer of any length, and a scale.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "codec/decimals.h"

#define MAX_DIGITS 2463

/* So many bytes at a time are a positive int64. */
#define CHUNK_SIZE 7

static Datum
integer_datum(int64 integer)
{
	return NumericGetDatum(int64_to_numeric(integer));
}

static Datum
combine(PGFunction operator, Datum left, Datum right)
{
	Datum result = DirectFunctionCall2(operator, left, right);

	pfree(DatumGetPointer(left));
	pfree(DatumGetPointer(right));
	return result;
}

JsonbValue
decimal_decode(Decoder *decoder, const uint8 *at, Bytes unscaled, int64 scale)
{
	Decoder bytes = decoder_create(decoder->format, unscaled);
	int64 leading;
	Datum number;

	if (unscaled.len == 0 || unscaled.len > MAX_DECIMAL_SIZE)
		decoder_fail(decoder, at, "a decimal has %zu bytes, not 1 to %d",
					 unscaled.len, MAX_DECIMAL_SIZE);
	if (scale < -MAX_DECIMAL_SCALE || scale > MAX_DECIMAL_SCALE)
		decoder_fail(decoder, at, "the scale of a decimal is out of range");

	/* That is what it takes when printed. */
	decoder_add_text(decoder, 3 * unscaled.len + Max(scale, -scale));

	if (unscaled.len <= sizeof(int64) && scale >= 0)
		return numeric_value(NumericGetDatum(int64_div_fast_to_numeric(
			decoder_signed_big_endian(&bytes, unscaled.len), scale)));

	leading =
		decoder_signed_big_endian(&bytes, (unscaled.len - 1) % CHUNK_SIZE + 1);
	number = integer_datum(leading);
	while (decoder_remaining(&bytes) > 0)
	{
		int64 base = INT64CONST(1) << 8 * CHUNK_SIZE;
		int64 chunk =
			decoder_signed_big_endian(&bytes, CHUNK_SIZE) & (base - 1);

		CHECK_FOR_INTERRUPTS();
		number = combine(numeric_add,
						 combine(numeric_mul, number, integer_datum(base)),
						 integer_datum(chunk));
	}
	return numeric_value(
		combine(numeric_mul, number,
				NumericGetDatum(
					number_value(psprintf("1e%d", (int) -scale)).val.numeric)));
}

int
decimal_scale_of(const JsonbValue *number)
{
	return DatumGetInt32(DirectFunctionCall1(
		numeric_scale, NumericGetDatum(number->val.numeric)));
}

/* This works modulo the size, and so for either sign. */
static void
multiply_and_add(uint8 *bytes, int size, int digit)
{
	int carry = digit;

	for (int i = size - 1; i >= 0; i--)
	{
		int sum = bytes[i] * 10 + carry;

		bytes[i] = (uint8) sum;
		carry = (sum - bytes[i]) / 256;
	}
}

static Bytes
without_sign_extension(const uint8 *bytes, int size)
{
	while (size > 1 && bytes[0] == (IS_HIGHBIT_SET(bytes[1]) ? 0xFF : 0))
	{
		bytes++;
		size--;
	}
	return (Bytes){bytes, size};
}

bool
encoder_get_decimal(Encoder *encoder, const JsonbValue *value, int precision,
					int scale, Bytes *unscaled)
{
	const char *text;
	const char *digits;
	int n_fractional;
	int n_zeroes;
	int n_digits;
	int size;
	uint8 *bytes;

	*unscaled = (Bytes){0};
	if (value->type != jbvNumeric)
		return encoder_expected(encoder, "a number", value);

	text = number_text(value);
	n_fractional = strchr(text, '.') ? strlen(strchr(text, '.') + 1) : 0;
	if (n_fractional > scale)
		return encoder_misfit(
			encoder, "the number has more than %d digits after the point",
			scale);

	digits = text + strspn(text, "-0.");
	n_zeroes = digits[0] ? scale - n_fractional : 0;
	n_digits = strlen(digits) - (strchr(digits, '.') != NULL) + n_zeroes;
	precision = Min(precision, MAX_DIGITS);
	if (n_digits > precision)
		return encoder_misfit(
			encoder, "the number is too large for precision %d and scale %d",
			precision, scale);

	size = n_digits / 2 + 2;
	bytes = palloc0(size);
	for (; *digits; digits++)
		if (*digits != '.')
			multiply_and_add(bytes, size,
							 text[0] == '-' ? '0' - *digits : *digits - '0');
	while (n_zeroes-- > 0)
		multiply_and_add(bytes, size, 0);
	*unscaled = without_sign_extension(bytes, size);
	return true;
}
