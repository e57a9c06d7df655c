/*-------------------------------------------------------------------------
 *
 * message_id.c
 *	  The identity of a received message, as text and as journal bytes.
 *
 * The text is "1:subscription:partition:ledger:entry:index:publish time", with
 * the subscription in hexadecimal.  The leading 1 is the format's version:
 * users store ids, so every later release has to read this one.
 *
 *-------------------------------------------------------------------------
 */
#include <stdlib.h>
#include <string.h>

#include "store/message_id.h"

#define VERSION_PREFIX "1:"

static const char hex_digits[] = "0123456789abcdef";

/* A colon and a decimal number.  A scan makes millions, so not by printf. */
static char *
put_field(char *text, bool is_negative, uint64_t magnitude)
{
	char digits[sizeof("18446744073709551615")];
	size_t n_digits = 0;

	*text++ = ':';
	if (is_negative)
		*text++ = '-';
	do
		digits[n_digits++] = hex_digits[magnitude % 10];
	while ((magnitude /= 10) > 0);
	while (n_digits > 0)
		*text++ = digits[--n_digits];
	return text;
}

void
message_id_format(const MessageId *id, char text[MESSAGE_ID_TEXT_SIZE])
{
	char *next = text + strlen(VERSION_PREFIX);

	memcpy(text, VERSION_PREFIX, sizeof(VERSION_PREFIX));
	for (size_t i = 0; i < sizeof(id->subscription); i++)
	{
		*next++ = hex_digits[id->subscription[i] >> 4];
		*next++ = hex_digits[id->subscription[i] & 0x0F];
	}
	next = put_field(next, id->partition < 0, llabs(id->partition));
	next = put_field(next, false, id->position.ledger);
	next = put_field(next, false, id->position.entry);
	next = put_field(next, false, id->batch_index);
	next = put_field(next, false, id->publish_time);
	*next = '\0';
}

static bool
skip(ByteReader *reader, const char *expected)
{
	size_t len = strlen(expected);

	if (reader->rest.len < len || memcmp(reader->rest.data, expected, len) != 0)
		return false;
	(void) reader_take(reader, len);
	return true;
}

/* The value of the next character as a digit in this base, or -1. */
static int
peek_digit(const ByteReader *reader, int base)
{
	int next = reader->rest.len > 0 ? reader->rest.data[0] : 0;

	if (next >= '0' && next <= '9')
		return next - '0';
	return base == 16 && next >= 'a' && next <= 'f' ? next - 'a' + 10 : -1;
}

static uint8_t
take_hex_digit(ByteReader *reader)
{
	int digit = peek_digit(reader, 16);

	(void) reader_u8(reader);
	reader->failed |= digit < 0;
	return digit & 0x0F;
}

/* A colon and a decimal number. */
static uint64_t
take_field(ByteReader *reader, uint64_t max)
{
	uint64_t value = 0;
	int digit;

	reader->failed |= !skip(reader, ":") || peek_digit(reader, 10) < 0;
	while (!reader->failed && (digit = peek_digit(reader, 10)) >= 0)
	{
		reader->failed = value > (max - digit) / 10;
		value = value * 10 + digit;
		(void) reader_u8(reader);
	}
	return value;
}

bool
message_id_parse(Bytes text, MessageId *id)
{
	ByteReader reader = {text, false};

	if (!skip(&reader, VERSION_PREFIX))
		return false;
	for (size_t i = 0; i < sizeof(id->subscription); i++)
	{
		id->subscription[i] = take_hex_digit(&reader) << 4;
		id->subscription[i] |= take_hex_digit(&reader);
	}
	id->partition = skip(&reader, ":-1")
						? NOT_PARTITIONED
						: (int32_t) take_field(&reader, INT32_MAX);
	id->position.ledger = take_field(&reader, UINT64_MAX);
	id->position.entry = take_field(&reader, UINT64_MAX);
	id->batch_index = take_field(&reader, INT32_MAX);
	id->publish_time = take_field(&reader, UINT64_MAX);
	return !reader.failed && reader.rest.len == 0;
}

void
message_id_put(ByteBuffer *buffer, const MessageId *id)
{
	buffer_put(buffer, id->subscription, sizeof(id->subscription));
	buffer_put_u64(buffer, id->position.ledger);
	buffer_put_u64(buffer, id->position.entry);
	buffer_put_u64(buffer, id->publish_time);
	buffer_put_u32(buffer, (uint32_t) id->partition);
	buffer_put_u32(buffer, id->batch_index);
}

bool
message_id_take(ByteReader *reader, MessageId *id)
{
	if (reader->failed || reader->rest.len < MESSAGE_ID_STORED_SIZE)
		return false;

	reader_copy(reader, id->subscription, sizeof(id->subscription));
	id->position.ledger = reader_u64(reader);
	id->position.entry = reader_u64(reader);
	id->publish_time = reader_u64(reader);
	id->partition = (int32_t) reader_u32(reader);
	id->batch_index = reader_u32(reader);
	return true;
}
