/*-------------------------------------------------------------------------
 *
 * decoder.c
 *	  What the decoders share: a cursor over a payload, and its limits.
 *
 * Payloads come from other programs.  A length is checked against the bytes
 * that remain.  That is not enough for the result's size, since a value of
 * Avro can take no bytes and one of Protobuf can be implied.  So values and
 * text are counted before they are made.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "codec/decoder.h"
#include "convert.h"

#define MAX_TEXT_MB 200

Decoder
decoder_create(const char *format, Bytes payload)
{
	return (Decoder){format, payload.data, payload.data,
					 payload.data + payload.len};
}

void
decoder_fail(const Decoder *decoder, const uint8 *at, const char *format, ...)
{
	StringInfoData problem;

	initStringInfo(&problem);
	APPEND_FORMATTED(&problem, format);
	ereport(ERROR, (errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
					errmsg("invalid %s data at byte %zu: %s", decoder->format,
						   (size_t) (at - decoder->start), problem.data)));
}

Bytes
decoder_take(Decoder *decoder, uint64 len)
{
	Bytes taken = {decoder->next, len};

	if (len > decoder_remaining(decoder))
		decoder_fail(decoder, decoder->next,
					 "a value of length %llu runs past the end, at byte %zu",
					 (unsigned long long) len,
					 (size_t) (decoder->end - decoder->start));
	decoder->next += len;
	return taken;
}

uint64
decoder_varint(Decoder *decoder)
{
	const uint8 *at = decoder->next;
	uint64 result = 0;

	for (int shift = 0; decoder->next < decoder->end; shift += 7)
	{
		uint8 byte = *decoder->next++;

		if (shift == 63 && byte > 1)
			decoder_fail(decoder, at, "an integer has more than 64 bits");
		result |= (uint64) (byte & 0x7F) << shift;
		if (byte < 0x80)
			return result;
	}
	decoder_fail(decoder, at, "an integer runs past the end");
}

uint64
decoder_little_endian(Decoder *decoder, int len)
{
	const uint8 *bytes = decoder_take(decoder, len).data;
	uint64 result = 0;

	while (len-- > 0)
		result = result << 8 | bytes[len];
	return result;
}

int64
decoder_signed_big_endian(Decoder *decoder, int len)
{
	const uint8 *bytes = decoder_take(decoder, len).data;
	uint64 result = IS_HIGHBIT_SET(bytes[0]) ? PG_UINT64_MAX : 0;

	for (int i = 0; i < len; i++)
		result = result << 8 | bytes[i];
	return (int64) result;
}

void
decoder_expect_end(const Decoder *decoder)
{
	if (decoder->next != decoder->end)
		decoder_fail(decoder, decoder->next,
					 "the value ends here, but the data goes on");
}

void
decoder_enter(Decoder *decoder)
{
	check_stack_depth();
	if (++decoder->depth > MAX_DEPTH)
		decoder_fail(decoder, decoder->next,
					 "values are nested more than %d deep", MAX_DEPTH);
}

void
decoder_add_values(Decoder *decoder, uint64 n_values)
{
	CHECK_FOR_INTERRUPTS();
	if (n_values > (uint64) (MAX_VALUES - decoder->n_values))
		decoder_fail(decoder, decoder->next, "there are more than %d values",
					 MAX_VALUES);
	decoder->n_values += n_values;
}

void
decoder_add_text(Decoder *decoder, size_t size)
{
	decoder->text_size += size;
	if (decoder->text_size > MAX_TEXT_MB * 1024 * 1024)
		decoder_fail(decoder, decoder->next,
					 "the result has more than %d MB of text", MAX_TEXT_MB);
}

static size_t
valid_length(const uint8 *text, size_t len)
{
	return pg_encoding_verifymbstr(PG_UTF8, (const char *) text, len);
}

void
decoder_check_utf8(const Decoder *decoder, Bytes text)
{
	for (size_t i = 0; i < text.len; i++)
	{
		i += valid_length(text.data + i, text.len - i);
		if (i < text.len && text.data[i] != '\0')
			decoder_fail(decoder, text.data + i, "the text is not UTF-8");
	}
}

JsonbValue
decoder_string(Decoder *decoder, Bytes utf8)
{
	JsonbValue string = {
		.type = jbvString,
		.val.string = {.len = utf8.len, .val = (char *) utf8.data}};

	decoder_add_text(decoder, utf8.len);
	if (GetDatabaseEncoding() == PG_UTF8 &&
		valid_length(utf8.data, utf8.len) == utf8.len)
		return string;

	decoder_check_utf8(decoder, utf8);
	string = string_value(cstring_from_utf8(utf8));
	decoder->text_size -= utf8.len;
	decoder_add_text(decoder, string.val.string.len);
	return string;
}

JsonbValue
decoder_bytes(Decoder *decoder, Bytes bytes)
{
	decoder_add_text(decoder, 2 * bytes.len);
	return bytes_value(bytes);
}

JsonbValue
float_value_from_bits(uint32 bits)
{
	float4 number;

	memcpy(&number, &bits, sizeof(number));
	return float_value(number);
}

JsonbValue
double_value_from_bits(uint64 bits)
{
	float8 number;

	memcpy(&number, &bits, sizeof(number));
	return double_value(number);
}
